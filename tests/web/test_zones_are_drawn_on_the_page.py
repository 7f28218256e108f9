"""Drawing a stream's areas, and seeing what happens in them."""

import json
import re

import msgspec
import numpy as np
import pytest
import yaml
from hypothesis import given, reject, settings
from hypothesis import strategies as st
from playwright.sync_api import expect

from inferd.manifest.loader import load_manifest
from inferd.manifest.problems import ManifestError
from inferd.manifest.streams import StreamSpec
from inferd.web.stream_cards import areas, entry
from tests.support import tflite
from tests.support.home_assistant import film
from tests.support.web import site
from tests.web.browser import card_of, fractions, visit

DOOR = {"source": "mqtt:door", "model": "objects", "fps": 50, "motion": False, "evidence": True}
STEP = [[0.1, 0.5], [0.45, 0.5], [0.45, 0.95], [0.1, 0.95]]


def walker(left):
    return tflite.picture("grey", (320, 180), [("red", (left, 0.25, left + 0.25, 0.875))])


@pytest.fixture(scope="module")
def node(tmp_path_factory):
    folder = tmp_path_factory.mktemp("zones")
    models = {"objects": {"file": tflite.colour_detector(folder / "m.tflite"), "labels": ["person", "cat", "dog"]}}
    with site(folder, models, streams={"door": DOOR, "shed": DOOR | {"source": "mqtt:shed"}}) as served:
        served.daemon.bus.publish("shed", walker(0.125))
        yield served


def open_editor(page, stream):
    """Gives the place on the screen of a point in the picture."""
    card_of(page, stream).get_by_role("button", name="Draw").click()
    box = page.locator("#editor .picture").bounding_box()
    return lambda x, y: (box["x"] + x * box["width"], box["y"] + y * box["height"])


def drawn(page):
    (entry,) = yaml.safe_load(page.locator("#editor-yaml").input_value()).values()
    return entry


def paste(daemon, pasted):
    """In place of the entry of `door`."""
    rest = "".join(f"{key}: {json.dumps(it, default=str)}\n" for key, it in daemon.manifest.items() if key != "streams")
    daemon.path.write_text(f"{rest}streams:\n  shed: {{source: 'mqtt:shed', model: objects}}\n{pasted}")
    assert daemon.reload(), daemon.log


def test_a_zone_drawn_by_mouse_and_pasted_lands_where_it_was_drawn(node, browser):
    daemon = node.daemon
    with visit(browser, node) as page:
        daemon.bus.publish("door", walker(0.125))
        at = open_editor(page, "door")
        for point in (*STEP, STEP[0]):
            page.mouse.click(*at(*point))
        page.get_by_label("Zone's name").fill("no")  # which YAML would read as false
        page.get_by_label("Line", exact=True).check()
        page.mouse.move(*at(0.55, 0))
        page.mouse.down()
        page.mouse.move(*at(0.55, 1), steps=3)
        page.mouse.up()
        pasted = page.locator("#editor-yaml").input_value()
        page.keyboard.press("Escape")

        paste(daemon, pasted)
        card = card_of(page, "door")
        film(daemon.bus, "door", walker(0.125), card.locator(".chips li", has_text="person in no").count)
        expect(card.locator(".area-zone")).to_be_visible()
        assert fractions(card, ".area-zone") == pytest.approx((0.1, 0.5, 0.45, 0.95), abs=0.01)
        for left in np.arange(0.125, 0.7, 1 / 32):
            seen = len(results := daemon.bus.messages[f"{daemon.root}/streams/door"])
            film(daemon.bus, "door", walker(left), lambda seen=seen, results=results: len(results) > seen)
        film(daemon.bus, "door", walker(0.7), lambda: card.locator(".totals", has_text="line1person10").count())
        expect(card.locator(".trail")).to_have_count(1)
        events = page.locator("#events li", has_text="door")
        for words in ("person entered no", "person left no", "person crossed line1, in"):
            expect(events.filter(has_text=words).first).to_be_visible()
        events.get_by_role("button", name="Enlarge the picture of this person").first.click()
        expect(page.locator("#viewer img")).to_have_js_property("naturalWidth", 320)


def test_areas_are_drawn_by_touch_on_a_phone(node, browser):
    with visit(browser, node, 390, 800, has_touch=True) as page:
        node.daemon.bus.publish("shed", walker(0.125))
        at = open_editor(page, "shed")
        page.get_by_label("Ignore", exact=True).tap()
        for point in STEP[:3]:
            page.touchscreen.tap(*at(*point))
        page.get_by_role("button", name="Finish").tap()
        assert np.allclose(drawn(page)["ignore"], [STEP[:3]], atol=0.01)


def test_the_crop_is_drawn_by_keyboard_and_the_node_is_sent_nothing(node, browser):
    with visit(browser, node) as page:
        node.daemon.bus.publish("shed", walker(0.125))
        methods = set()
        page.on("request", lambda request: methods.add(request.method))
        card_of(page, "shed").get_by_role("button", name="Draw").press("Enter")
        expect(page.locator("#editor")).to_be_visible()
        keys = "ArrowLeft ArrowLeft Tab Space Shift+ArrowRight ArrowRight Shift+ArrowUp Space"
        for key in keys.split():
            page.keyboard.press(key)
        assert drawn(page)["crop"] == [0.5, 0.4, 0.61, 0.5] and methods <= {"GET"}
        page.keyboard.press("Backspace")
        expect(page.locator("#editor-shapes")).to_contain_text(re.compile("Needs 1 more point"))
        assert "crop" not in drawn(page) and page.locator("#editor-copy").is_disabled()


def test_odd_names_are_kept_deleted_shapes_go_and_undo_brings_back_what_was(node, browser):
    zones = {"Tom's desk": STEP, "Bay (A)": [[0.6, 0.1], [0.9, 0.1], [0.9, 0.4]]}
    before = DOOR | {"zones": zones, "crop": [0, 0, 0.95, 1]}
    paste(node.daemon, f"  door: {json.dumps(before)}\n")
    with visit(browser, node) as page:
        film(node.daemon.bus, "door", walker(0.125), card_of(page, "door").locator(".area-zone").count)
        at = open_editor(page, "door")
        assert drawn(page) == before
        expect(page.locator("#editor .tag")).to_have_text([*zones, "Crop"])
        page.mouse.move(*at(*STEP[0]))
        page.mouse.down()
        page.mouse.move(*at(0.2, 0.3), steps=3)
        page.mouse.up()
        moved = drawn(page)
        page.get_by_role("button", name="Delete").nth(1).click()
        for earlier in (moved, before):
            assert drawn(page) != earlier
            page.get_by_role("button", name="Undo").click()
            assert drawn(page) == earlier
        for _ in range(3):
            page.get_by_role("button", name="Delete").first.click()
        assert drawn(page) == DOOR
        page.get_by_label("Ground", exact=True).check()
        for point in STEP:
            page.mouse.click(*at(*point))
        page.get_by_role("button", name="Finish").click()
        expect(page.locator("#editor-copy")).to_be_disabled()
        for field, metres in zip(page.get_by_label("metres").all(), (0, 0, 3.5, 0, 3.5, 9, 0, 9), strict=True):
            field.fill(str(metres))
        paste(node.daemon, page.locator("#editor-yaml").input_value())
    door = load_manifest(node.daemon.path).streams["door"]
    assert (door.zones, door.crop, door.ground.metres[2]) == ({}, None, (3.5, 9))


FRACTIONS = st.floats(0, 1)
POINTS = st.tuples(FRACTIONS, FRACTIONS)
POLYGONS = st.lists(POINTS, min_size=3, max_size=5)
NAMES = st.text(st.characters(exclude_categories=("Cs", "Cc"), exclude_characters="/+#"), min_size=1, max_size=12)
NAMES = NAMES.filter(lambda name: name == name.strip()) | st.sampled_from(
    ["no", "007", "1e3", "~", "a: b", "<<", "\ufeffx"]
)
AS_THE_EDITOR = """async ([areas, keys]) => {
    const [{ shapesOf }, { toYaml }] = await Promise.all(["areas", "yaml"].map((one) => import(`./page/${one}.js`)));
    return toYaml("007", keys, shapesOf(areas).map((shape) => ({ ...shape, was: structuredClone(shape) })));
}"""


def test_any_streams_shapes_survive_the_editor_and_a_reload(node, browser, tmp_path):
    (tmp_path / "plates.txt").write_text("AB12\n")
    start, path = "version: 1\nmodels: {m: {task: nms}}\nstreams:\n", tmp_path / "pasted.yaml"
    usual = {"source": "rtsp://camera/live", "model": "m", "rules": {"open": {"answer": "plates.txt", "for_s": 0.5}}}

    def loaded(text):
        path.write_text(start + text)
        return load_manifest(path).streams["007"]

    with visit(browser, node) as page:

        @settings(derandomize=True, database=None, deadline=None, max_examples=60)
        @given(
            st.dictionaries(NAMES, POLYGONS),
            st.dictionaries(NAMES, st.lists(POINTS, min_size=2, max_size=2)),
            st.lists(POLYGONS),
        )
        def survives(zones, lines, ignore):
            try:
                spec = loaded(f"  '007': {json.dumps(usual | {'zones': zones, 'lines': lines, 'ignore': ignore})}")
            except ManifestError:
                reject()
            again = loaded(page.evaluate(AS_THE_EDITOR, json.loads(msgspec.json.encode([areas(spec), entry(spec)]))))
            assert again == spec and again.rules["open"].answer.path == str(tmp_path / "plates.txt")

        survives()


@pytest.mark.parametrize("url", ["rtsp://u:pw@cam/live", "http://cam/video?pwd=x", "rtsps://cam:7441/k8Jd3nWq0aZx"])
def test_a_source_that_may_hold_a_secret_is_not_given_to_the_page(url):
    assert entry(StreamSpec(source=url, model="m"))["source"] is None
