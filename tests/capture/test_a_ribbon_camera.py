"""`picam:`, with a stand-in for rpicam-vid that pads its rows as a Raspberry Pi does."""

import os
import sys

import pytest

from tests.support import tflite

PROGRAM = """#!{python}
import io, sys, time
from PIL import Image

given = dict(zip(sys.argv[3::2], sys.argv[4::2]))
if given["--camera"] != "0":
    sys.exit("ERROR: *** selected camera is not available ***")
width, height = int(given["--width"]), int(given["--height"])
picture = Image.new("RGB", (-(-width // 128) * 128, height), "grey")
picture.paste("red", (width // 4, height // 4, width // 2, height * 3 // 4))
if given["--codec"] == "mjpeg":
    picture.crop((0, 0, width, height)).save(file := io.BytesIO(), "JPEG")
    frame = file.getvalue()
else:
    luma, *chroma = picture.convert("YCbCr").split()
    frame = b"".join(plane.tobytes() for plane in (luma, *(each.reduce(2) for each in chroma)))
while True:
    sys.stdout.buffer.write(frame)
    sys.stdout.flush()
    time.sleep(1 / float(given["--framerate"]))
"""


def test_frames_come_whole_at_any_width_and_a_missing_camera_is_named(serve, bus, tmp_path):
    (program := tmp_path / "rpicam-vid").write_text(PROGRAM.format(python=sys.executable))
    program.chmod(0o755)
    sources = {"usual": {"url": "picam:0"}, "odd": {"url": "picam:0", "options": {"video_size": "600x400"}}}
    streams = {name: {"source": name, "model": "m", "regions": False} for name in sources}
    models = {"m": {"file": tflite.colour_detector(tmp_path / "d.tflite", labels=tflite.COLOURS)}}
    streams["absent"] = {"source": "picam:1", "model": "m"}
    daemon = serve(models, sources=sources, streams=streams, env={"PATH": f"{tmp_path}:{os.environ['PATH']}"})
    for name, size in (("usual", (1280, 720)), ("odd", (600, 400))):
        result = bus.latest(f"{daemon.root}/streams/{name}")
        assert (result["image"]["width"], result["image"]["height"]) == size
        assert result["detections"][0]["box"] == pytest.approx([0.25, 0.25, 0.5, 0.75], abs=0.03)
    daemon.info(lambda info: "says: selected camera is not available" in " ".join(info["problems"]))
