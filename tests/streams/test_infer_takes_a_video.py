import io
import json
import os
import pty
import subprocess
import sys

import av
import numpy as np
import pytest
from click.testing import CliRunner
from PIL import Image

from inferd.cli import inferd
from tests.streams.scenes import EMPTY, person
from tests.support import tflite
from tests.support.cameras import clip
from tests.support.tflite_graph import Graph, options

WALK = [person(left) for left in (0.1, 0.3, 0.5)] + [EMPTY]


@pytest.fixture
def infer(tmp_path, monkeypatch, models):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))

    def run(*arguments, model=models["objects"]["file"], exit_code=0):
        result = CliRunner().invoke(inferd, ["infer", *map(str, (model, *arguments))], catch_exceptions=False)
        assert result.exit_code == exit_code, result.output
        return [json.loads(line) for line in result.stdout.splitlines()], result.stderr

    return run


def test_each_frame_gets_a_line_and_is_drawn(infer, tmp_path):
    clip(tmp_path / "a: walk.MP4", WALK, fps=4)
    (tmp_path / "still.jpg").write_bytes(EMPTY)
    replies, said = infer("a: walk.MP4", "still.jpg", "--draw", "out")
    assert [(reply["id"], reply.get("frame"), reply.get("position_ms")) for reply in replies] == [
        *(("a: walk.MP4", number, number * 250) for number in range(4)),
        ("still.jpg", None, None),
    ]
    lefts = [detection["box"][0] for reply in replies for detection in reply["detections"]]
    assert lefts == pytest.approx([0.1, 0.3, 0.5], abs=0.03) and not said
    assert sorted(path.name for path in (tmp_path / "out").iterdir()) == ["a: walk.mp4", "still.jpg"]
    with av.open(str(tmp_path / "out/a: walk.mp4")) as drawn:
        frames = [(frame.time, frame.to_ndarray(format="rgb24").astype(int)) for frame in drawn.decode(video=0)]
    assert [at_s for at_s, _ in frames] == [0, 0.25, 0.5, 0.75]
    change = np.abs(frames[1][1] - np.asarray(Image.open(io.BytesIO(WALK[1])))).max(axis=2)
    assert change[150, 92:102].max() > 80 and change[150, 120] < 20 and change[150, 250] < 10


@pytest.mark.parametrize(
    ("name", "codec", "layout"),
    [
        ("v.mkv", "libx264", "yuv444p"),
        ("v.h264", "libx264", "yuv420p10le"),
        ("v.ts", "mpeg2video", "yuv420p"),
        ("v.mjpeg", "mjpeg", "yuvj422p"),
        ("v.avi", "rawvideo", "yuyv422"),  # what a USB camera gives
        ("v.mov", "png", "rgb24"),
    ],
)
def test_colours_are_right_in_every_layout(infer, models, tmp_path, name, codec, layout):
    clip(tmp_path / name, [tflite.picture((200, 120, 30), (322, 242))] * 3, 25, codec, layout)
    replies, _ = infer(name, model=models["colours"]["file"])
    assert len(replies) == 3
    assert [found["score"] * 255 for found in replies[0]["classes"]] == pytest.approx([200, 120, 30], abs=5)


@pytest.mark.parametrize(
    ("degrees", "box"), [(90, [0.25, 0.7, 1, 0.9]), (180, [0.7, 0, 0.9, 0.75]), (-90, [0, 0.1, 0.75, 0.3])]
)
def test_a_phones_video_is_turned_upright(infer, tmp_path, degrees, box):
    clip(tmp_path / "phone.mov", WALK[:1], rotation=degrees)  # counter-clockwise
    assert infer("phone.mov")[0][0]["detections"][0]["box"] == pytest.approx(box, abs=0.03)


def test_state_is_carried_along_a_video_and_not_into_the_next(infer, tmp_path):
    graph = Graph()
    image, before = tflite.picture_input(graph, 8), graph.input("before", [1, 3])
    mean = graph.op("MEAN", [image, graph.constant([1, 2], "int32")], [1, 3], options=options("Reducer"))
    for name in ("scores", "after"):
        graph.output(graph.op("ADD", [mean, before], [1, 3]), name)
    model = {"file": str(graph.save(tmp_path / "sum.tflite")), "task": "classify", "state": {"after": "before"}}
    (tmp_path / "m.yaml").write_text(json.dumps({"version": 1, "models": {"sum": model}}))
    clip(tmp_path / "grey.mp4", [EMPTY] * 3)
    replies, _ = infer("grey.mp4", "grey.mp4", "--manifest", "m.yaml", model="sum")
    assert [reply["classes"][0]["score"] for reply in replies] == pytest.approx([0.5, 1, 1.5] * 2, abs=0.05)


def test_a_bad_video_names_its_fault_and_leaves_no_drawing(infer, tmp_path):
    (tmp_path / "empty.mp4").touch()
    whole = clip(tmp_path / "whole.avi", WALK * 5, codec="mjpeg", layout="yuvj420p").read_bytes()
    (tmp_path / "half.avi").write_bytes(whole[: len(whole) // 2])
    replies, said = infer("empty.mp4", "half.avi", "--draw", "out", exit_code=1)
    assert replies[0]["status"] == "bad_request" and "Check that it is a whole video" in replies[0]["error"]
    assert f"half.avi: {len(replies) - 1} of its 20 frames could be decoded" in said
    replies, _ = infer("whole.avi", "--draw", "out", model=tflite.adder(tmp_path / "adder.tflite"), exit_code=1)
    assert len(replies) == 1 and [path.name for path in (tmp_path / "out").iterdir()] == ["half.mp4"]


def test_a_terminal_shows_progress_in_frames(infer, models, tmp_path):
    ours, theirs = pty.openpty()
    command = [sys.executable, "-m", "inferd", "infer", models["objects"]["file"], clip(tmp_path / "v.mp4", WALK)]
    subprocess.run(command, stdout=subprocess.DEVNULL, stderr=theirs, check=True, env=os.environ | {"TERM": "xterm"})
    os.close(theirs)
    shown = b""
    with pytest.raises(OSError):  # a terminal's way of ending
        while True:
            shown += os.read(ours, 1 << 16)
    assert b"Frames" in shown and b"4/4" in shown
