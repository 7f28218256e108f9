"""Events, sensors and tries, as an operator meets them at a desk and on a phone."""

import json
import re

import pytest
from playwright.sync_api import expect

from tests.support import onnx_models, tflite
from tests.support.home_assistant import film
from tests.support.waiting import until
from tests.support.web import TOKEN, Site, site
from tests.web.browser import card_of, drop, fractions, visit

SMALL, LARGE = (0.75, 0.5, 0.875, 0.75), (0.625, 0.25, 0.875, 0.875)
ZONES = {"step": [[0.5, 0.6], [1, 0.6], [1, 0.8], [0.5, 0.8]]}
DOOR = {"source": "mqtt:door", "model": "objects", "fps": 50, "motion": False, "evidence": True, "zones": ZONES}
PUMP = {"source": "mqtt:pump", "model": "life", "fields": ["life"], "every_s": 0.2}
PUMP["rules"] = {"worn": {"of": "value", "below": 100}}


def scene(*boxes):
    return tflite.picture("grey", (640, 360), [("red", box) for box in boxes])


@pytest.fixture(scope="module")
def node(tmp_path_factory):
    folder = tmp_path_factory.mktemp("operator")
    same = onnx_models.save(folder / "life.onnx", "m (float[N, 1] x) => (float[N, 1] y) { y = Identity(x) }")
    objects = {"file": tflite.colour_detector(folder / "d.tflite"), "labels": ["person", "cat", "dog"]}
    models = {"objects": objects, "life": {"file": same, "task": "regress"}}
    models["logits"] = {"file": tflite.canned(folder / "l.tflite", [[[20.34, 0.5, -3]]]), "task": "classify"}
    models["fault"] = {"file": same, "task": "classify", "labels": ["fault"]}
    models |= {f"spare{number}": objects for number in range(8)}
    streams = {"door": DOOR | {"clips": {"before_s": 0, "after_s": 0.2}, "leave_after_ms": 60_000}, "pump": PUMP}
    streams["press"] = {"source": "mqtt:press", "model": "fault", "fields": ["x"], "threshold": 0.6}
    with site(folder, models, streams=streams, accelerators={"cpu": {"workers": 1}}) as served:
        yield served


def events_of(node, stream):
    return [
        json.loads(each.payload) for each in node.daemon.bus.messages[f"{node.daemon.root}/streams/{stream}/events"]
    ]


def boxes_at_the_door(node):
    return [each["box"] for each in node.daemon.bus.latest(f"{node.daemon.root}/streams/door")["detections"]]


def flip(node, count):
    """So many events of the pump's rule."""
    before = len(events_of(node, "pump"))
    for number in range(before, before + count):
        node.daemon.bus.publish("pump", json.dumps({"life": 300 if number % 2 else 50}), 1)
    until(lambda: len(events_of(node, "pump")) == before + count)


def test_an_events_box_is_on_its_own_picture_and_in_sight_on_a_phone_and_its_clip_plays(node, browser):
    bus = node.daemon.bus
    film(bus, "door", scene(SMALL), lambda: any(each["zone"] for each in events_of(node, "door")))
    for step in range(1, 9):
        box = [small + (large - small) * step / 8 for small, large in zip(SMALL, LARGE, strict=True)]
        film(bus, "door", scene(box), lambda box=box: boxes_at_the_door(node) == [pytest.approx(box, abs=0.02)])
    film(bus, "door", scene(LARGE), lambda: any("best" in each for each in events_of(node, "door")))
    assert events_of(node, "door")[-1]["best"]["box"] != pytest.approx(SMALL, abs=0.05)
    with visit(browser, node, 390, 800) as page:
        page.get_by_label("Stream", exact=True).select_option("door")
        row = page.locator("#events li", has_text="left step")
        row.scroll_into_view_if_needed()
        row.get_by_role("button", name="Enlarge the picture").click()
        expect(page.locator("#viewer .box")).to_be_in_viewport(ratio=0.999)
        assert fractions(page.locator("#viewer .picture"), ".box") == pytest.approx(SMALL, abs=0.03)
        page.keyboard.press("Escape")
        clip = events_of(node, "door")[0]["clip"]
        film(bus, "door", scene(), lambda: node.get(f"/clips/{clip}").ok)
        page.locator("#events li", has_text="came into view").get_by_role("button", name="Play").click()
        expect(page.locator("#viewer video")).to_have_js_property("videoWidth", 640)


def test_old_events_are_found_and_the_list_stands_still_while_it_is_read(node, browser):
    node.daemon.bus.publish("press", b'{"x": 0.9}', 1)
    node.daemon.bus.wait(f"{node.daemon.root}/streams/press/events")
    flip(node, 70)
    with visit(browser, node) as page:
        rows = page.locator("#events li")
        expect(rows).to_have_count(30)
        page.locator("#events").focus()
        top = rows.first.element_handle()
        flip(node, 1)
        expect(page.get_by_role("button", name="Show new events")).to_be_visible()
        expect(page.locator("#events")).to_be_focused()
        assert rows.first.evaluate("(now, before) => now === before", top)
        for _ in range(2):
            count = rows.count()
            page.get_by_role("button", name="Older events").click()
            expect(rows).not_to_have_count(count)
        expect(rows.filter(has_text="fault began")).to_have_count(1)
        page.get_by_label("Label").fill("fault")
        expect(rows).to_have_text([re.compile("fault beganpress")])
        page.get_by_label("What is counted").select_option("pump · rule worn")
        expect(page.locator("#counts")).to_contain_text(
            f"{sum(each['active'] for each in events_of(node, 'pump'))} in all"
        )


def test_a_quiet_sensor_shows_its_last_value_its_limit_and_its_time_through_a_reload(node, browser):
    with visit(browser, node) as page:
        card = card_of(page, "pump")
        film(node.daemon.bus, "pump", b'{"life": 42.5}', card.locator(".trend").count)
        expect(card).to_contain_text(re.compile(r"Stalled.*42.5worn 100 · \d+:\d\d.*rule wornon"))
        streams = node.daemon.manifest["streams"]
        assert node.daemon.reload(streams=streams | {"pump": PUMP | {"rules": {"worn": {"of": "value", "below": 90}}}})
        expect(card).to_contain_text(re.compile(r"Stalled.*42.5worn 90 · \d+:\d\d"))


def test_a_try_on_a_phone_is_in_view_gives_logits_as_they_are_and_names_what_failed(node, browser, tmp_path):
    with visit(browser, node, 390, 700) as page:
        drop(page, "logits", scene())
        expect(page.locator("#answer li")).to_have_text(["class 020.3", "class 10.5", "class 2-3"])
        expect(page.locator("#answer")).to_be_in_viewport(ratio=0.999)
        page.keyboard.press("End")
        (chooser := page.get_by_label("Model", exact=True)).focus()
        assert chooser.bounding_box()["y"] >= page.locator("header").bounding_box()["height"]
        session = page.context.new_cdp_session(page)
        for kind in ("dragEnter", "dragOver", "drop"):
            data = {"items": [], "files": [str(tmp_path)], "dragOperationsMask": 1}
            session.send("Input.dispatchDragEvent", {"type": kind, "x": 100, "y": 300, "data": data})
        expect(page.locator("#answer")).to_contain_text("is a folder")
        node.post("/infer/spare0", b"no picture")
        expect(page.locator(".model", has_text="spare0")).to_contain_text("The last failure: the payload is not")


def test_a_new_node_says_what_to_do_and_takes_a_file_that_comes_later(browser, serve, tmp_path):
    served = Site(tmp_path, TOKEN)
    node = serve({}, http=served.section)
    with visit(browser, served) as page:
        page.get_by_label("Token").fill("mistyped")
        page.keyboard.press("Enter")
        expect(page.locator("#login-error")).to_contain_text("not this node's token")
        page.reload()
        expect(page.get_by_label("Token")).to_be_focused()
        expect(page.locator("#login-error")).to_be_empty()
        page.keyboard.type(f"{TOKEN}\n")
        expect(page.locator("#advice")).to_contain_text("inferd inspect FILE")
        node.stop()
        node.write(
            models={"late": {"file": tmp_path / "late.tflite"}, "other": {"file": tflite.adder(tmp_path / "a.tflite")}}
        )
        node.start()
        expect(page.locator("#problems")).to_contain_text("late.tflite")
        for name in ("a", "late"):
            tflite.adder(tmp_path / f"{name}.tflite", 5)
        expect(page.get_by_role("status")).to_have_text("Healthy")
        assert [node.ask(name, [[0] * 4])["outputs"]["y"]["data"][0] for name in ("late", "other")] == [5, 1]


def test_a_sound_has_its_own_words_and_plays(browser, serve, bus, tmp_path):
    graph = "m (float[1, 1600] x) => (float[1, 1] y) { y = ReduceMax <axes = [1]> (x) }"
    loud = {"file": onnx_models.save(tmp_path / "loud.onnx", graph), "task": "classify", "labels": ["bang"]}
    streams = {"hall": {"source": "mqtt:hall", "model": "loud", "sample_rate_hz": 16000, "evidence": True}}
    served = Site(tmp_path)
    serve({"loud": loud | {"sample_rate_hz": 16000}}, http=served.section, streams=streams)
    with visit(browser, served) as page:
        row = page.locator("#events li", has_text="bang was heard")
        film(bus, "hall", b"\x00\x70" * 1600, row.count)
        row.get_by_role("button", name="Listen").click()
        expect(page.locator("#viewer audio")).to_have_js_property("duration", 0.1)
