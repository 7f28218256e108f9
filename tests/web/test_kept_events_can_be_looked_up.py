import io
from datetime import datetime

import pytest
from PIL import Image

from tests.support import tflite
from tests.support.home_assistant import film
from tests.support.waiting import until
from tests.support.web import TOKEN, scrape, site

LABELS = ["person", "o'brien & 鳥%", "dog"]
BOTH = tflite.picture("grey", (320, 180), [("red", (0.125, 0.25, 0.375, 0.75)), ("lime", (0.625, 0.25, 0.875, 0.75))])


@pytest.fixture(scope="module")
def node(tmp_path_factory):
    """Two objects have come into each of two streams, and stay."""
    folder = tmp_path_factory.mktemp("kept")
    models = {"objects": {"file": tflite.colour_detector(folder / "m.tflite"), "labels": LABELS}}
    keys = {"model": "objects", "fps": 50, "evidence": True, "leave_after_ms": 600_000}
    streams = {name: {"source": f"mqtt:{name}", **keys} for name in ("door", "yard")}
    with site(folder, models, TOKEN, streams=streams) as served:
        for name in streams:
            film(served.daemon.bus, name, BOTH, lambda name=name: len(events(served, stream=name)) == 2)
        yield served


def events(node, **filters):
    return node.get("/events", params=filters).json()["events"]


def test_events_are_found_by_stream_label_and_time(node):
    found = events(node)
    assert [one["stream"] for one in found] == ["yard", "yard", "door", "door"]
    assert events(node, label=LABELS[1], stream="door") == [one for one in found[2:] if one["label"] == LABELS[1]]
    between = sum(datetime.fromisoformat(one["time"]).timestamp() for one in found[1:3]) / 2
    assert events(node, since=between) == events(node, since=found[1]["time"]) == found[:2]
    assert events(node, until=between) == events(node, until=found[2]["time"]) == found[2:]
    offset = found[1]["time"].replace("Z", "+00:00")  # typed into a URL, where + means a space
    assert node.get(f"/events?since={offset}").json()["events"] == found[:2]


def test_pages_give_each_event_once(node):
    first = node.get("/events?limit=3").json()
    last = node.get(f"/events?limit=3&before={first['next']}").json()
    assert first["events"] + last["events"] == events(node) and last["next"] is None


def test_an_events_picture_is_served_to_those_with_the_token(node):
    path = f"/evidence/{events(node)[0]['evidence']}"
    answer = until(lambda: node.get(path))
    assert answer.headers["Content-Type"] == "image/jpeg" and Image.open(io.BytesIO(answer.content)).size == (320, 180)
    assert [node.get(one, headers={}).status_code for one in (path, "/events")] == [401, 401]
    assert {node.get(f"/evidence/{name}").status_code for name in ("absent", "..%2Foutbox.sqlite", "%00", "%ff")} == {
        404
    }


def test_prometheus_sees_the_store(node):
    until(lambda: scrape(node)["inferd_evidence_bytes",] > 0 == scrape(node)["inferd_evidence_unsent",])
    assert scrape(node)["inferd_evidence_dropped_total",] == 0


@pytest.mark.parametrize(
    ("query", "words"),
    [
        ("steam=door", "stream"),
        ("label=a&label=b", "twice"),
        ("since=yesterday", "Unix seconds"),
        ("since=20260501", "Unix seconds"),
        ("until=1767225600000", "Unix seconds"),
        ("limit=0", "1 to 1000"),
        ("before=" + "9" * 30, "`next`"),
    ],
)
def test_a_wrong_filter_is_refused_rather_than_ignored(node, query, words):
    answer = node.get(f"/events?{query}")
    assert answer.status_code == 400 and words in answer.json()["error"]


def test_a_quiet_stream_has_no_events_and_an_unknown_one_is_refused(guarded):
    assert guarded.get("/events", params={"stream": "door"}).json() == {"events": [], "next": None}
    answer = guarded.get("/events", params={"stream": "dor"})
    assert answer.status_code == 404 and "no stream" in answer.json()["error"]
