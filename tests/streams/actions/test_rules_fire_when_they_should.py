"""Rules in `replay` and in `check`, their hours, and sinks' templates."""

import csv
import json
import random
from datetime import UTC, datetime, timedelta
from urllib.parse import parse_qs, unquote, urlsplit

import pytest

from inferd.manifest.hours import read_hours
from inferd.manifest.templates import read_template
from tests.streams import pets
from tests.streams.scenes import EMPTY, RIGHT, person, seconds
from tests.support.cameras import clip
from tests.support.data import real
from tests.support.jobs import plate_models, speed_trap, zone
from tests.support.replay import manifest, replayed, run


@pytest.mark.parametrize("name", [pytest.param("gate", marks=pytest.mark.slow), "gate_blurred"])
def test_the_gate_opens_for_the_first_car_and_not_the_third(tmp_path, name):
    (tmp_path / "plates.txt").write_bytes(b'\xef\xbb\xbf# Residents\r\n\r\n"ab12 cde",\r\nZZ99ZZZ\r\n')
    keys = {"source": real(f"jobs/plates/{name}.mp4"), "rules": {"open": {"answer": "plates.txt"}}}
    done = replayed(tmp_path, plate_models(), **keys)
    assert [(one["active"], one["track"], one["answer"]) for one in done.of("rule")] == [
        (True, 1, "AB12CDE"),
        (False, 1, "AB12CDE"),
    ]
    assert [one["event"] for one in done.events if one["track"] == 1] == ["enter", "answer", "rule", "rule", "leave"]


def test_a_limit_of_40_catches_only_the_two_fast_cars(tmp_path):
    models, stream = speed_trap()
    done = replayed(tmp_path, models, rules={"fast": {"of": "speed_kmh", "above": 40}}, **stream)
    assert [one["track"] for one in done.of("rule") if one["active"]] == [3, 4]


@pytest.mark.slow
def test_the_queue_rule_follows_the_published_episodes(tmp_path):
    rule = {"label": "person", "zone": "till", "of": "count", "above": 4}
    keys = {"classes": ["person"], "zones": {"till": zone(0.3, 0.3, 0.65, 0.4, (1, 1))}, "rules": {"queue": rule}}
    done = replayed(tmp_path, {"m": pets.YOLO}, source=real("video/pets/S2L1.avi"), **keys)
    times = [one["position_ms"] / 1000 for one in done.of("rule")]
    blips = {at for pair in zip(times[1::2], times[2::2], strict=False) if pair[1] - pair[0] < 1 for at in pair}
    # The published boxes have such a pause too, at 30.3 s.
    assert [at for at in times if at not in blips] == pytest.approx([2.3, 17.8, 23.2, 36.4, 66.2, 79.4], abs=2)


def readings(tmp_path, life, rule, rows, **sections):
    """Each row is a moment and a value. Gives each event's time, state and value."""
    (file := tmp_path / "rows.csv").write_text(
        "t,x\n" + "".join(f"{moment.isoformat()},{value}\n" for moment, value in rows)
    )
    stream = {"source": "mqtt:pump", "model": "life", "fields": ["x"], "time": "t", "rules": {"r": rule}}
    events = run("replay", manifest(tmp_path, life, stream, **sections), "s", file).events
    return [(datetime.fromisoformat(one["time"]), one["active"], one["value"]) for one in events]


def test_a_duration_and_a_hysteresis_go_by_the_readings_own_time(tmp_path, life):
    at = [datetime(2026, 5, 4, tzinfo=UTC) + timedelta(seconds=300 * step) for step in range(9)]
    rule = {"of": "value", "below": 100, "clear": 150, "for_s": 400}
    told = readings(tmp_path, life, rule, zip(at, [200, 90, 100, 80, 70, 120, 150, 151, 120], strict=True))
    assert told == [(at[3] + timedelta(seconds=400), True, 70), (at[7], False, 151)]


def test_hours_pass_midnight_and_follow_daylight_saving(tmp_path, life):
    rows = [(datetime(2026, 10, 23, 12, 7, tzinfo=UTC) + timedelta(hours=5 * step), 1) for step in range(18)]
    rule = {"of": "value", "above": 0, "during": ["Fri-Sat 22:00-06:00"]}
    told = readings(tmp_path, life, rule, rows, node={"timezone": "Europe/Berlin"})
    assert [f"{moment:%d %H:%M:%S}" for moment, _, _ in told] == [
        "23 20:00:00",
        "24 04:00:00",
        "24 20:00:00",
        "25 05:00:00",
    ]


def test_a_tracks_rule_waits_its_time_and_its_hours(tmp_path, models):
    video = clip(tmp_path / "a.mp4", [person(0.7)] * 25 + [EMPTY] * 25, 5)
    rules = {"stays": {"label": "PERSON", "zone": "right", "for_s": 2}, "late": {"during": "07:30-08:00"}}
    rules |= {"nobody": {"of": "count", "below": 1}}
    path = manifest(tmp_path, models, {"source": video, "model": "objects", "zones": {"right": RIGHT}, "rules": rules})
    done = run("replay", path, "s", "--start", "2026-05-04T07:29:59")
    began = seconds(done.results[0]["time"])
    told = [(one["rule"], one["active"], round(seconds(one["time"]) - began, 1)) for one in done.of("rule")]
    assert told[:2] == [("late", True, 1.0), ("stays", True, 2.2)]
    assert told[2:] == [("stays", False, 7.8), ("late", False, 7.8), ("nobody", True, 7.8), ("nobody", False, 9.8)]


RELAY = {"url": "mqtt:gate/open", "payload": "ON"}


@pytest.mark.parametrize(
    ("stream", "sink", "cause"),
    [
        ({"rules": {"r": {"label": "persn"}}}, RELAY, "Did you mean `person`"),
        ({"classes": ["cat"], "rules": {"r": {"label": "person"}}}, RELAY, "never reports"),
        ({"rules": {"r": {"zone": "till"}}}, RELAY, "not a zone of this stream"),
        ({"rules": {"r": {"send": ["gat"]}}}, RELAY, "has no sink 'gat'"),
        ({"rules": {"r": {"of": "speed_kmh", "above": 3}}}, RELAY, "Add `ground`"),
        ({"rules": {"r": {"of": "value", "above": 3}}}, RELAY, "gives no such value"),
        ({"rules": {"r": {"of": "score", "above": 80}}}, RELAY, "between 0 and 1"),
        ({"rules": {"r": {"of": "count"}}}, RELAY, "with `above` or `below`"),
        ({"rules": {"r": {"of": "count", "above": 3, "clear": 5}}}, RELAY, "lies where the rule holds"),
        ({"rules": {"r": {"answer": ["red"]}}}, RELAY, "gives no answers"),
        ({"then": "colours", "rules": {"r": {"answer": ["rde"]}}}, RELAY, "which no model gives"),
        ({"then": "colours", "rules": {"r": {"answer": "red"}}}, RELAY, "For one answer, write [ANSWER]"),
        ({"rules": {"r": {"during": ["Mon-Fry"]}}}, RELAY, "which is no day"),
        ({"send": ["gate"]}, RELAY, "fixed payload for every result"),
        ({}, RELAY | {"retain": True}, "would repeat a fixed payload"),
        ({}, {"url": "mqtt:cams/{sender}"}, "would feed the source"),
        ({}, {"url": "mqtt:cams/a", "broker": "mqtt://localhost"}, "would feed the source"),
        ({}, {"url": "mqtt:inferd/nodes/a/infer/m"}, "a topic of inferd's own"),
        ({}, {"url": "mqtt:a/{sender.__class__!r}/{valeu}"}, "Did you mean `value`"),
        ({}, {"url": "https://{sender}.example/"}, "a field in its host"),
    ],
)
def test_what_can_never_work_is_an_error_in_check(tmp_path, models, stream, sink, cause):
    path = manifest(tmp_path, models, {"source": "mqtt:cams/+", "model": "objects"} | stream, sinks={"gate": sink})
    assert cause in run("check", path, exit_code=2).output


@pytest.mark.parametrize("seed", range(20))
def test_hours_hold_for_just_their_minutes(seed):
    chance, monday = random.Random(seed), datetime(2026, 5, 4)
    day, start, length = chance.randrange(7), chance.randrange(1440), chance.randrange(1, 1440)
    begin = monday + timedelta(days=day, minutes=start)
    hours = read_hours(f" {begin:%A} {begin:%H:%M} - {begin + timedelta(minutes=length):%H:%M}")
    held = [minute for minute in range(7 * 1440) if hours.hold_at(monday + timedelta(minutes=minute))]
    assert held == sorted((day * 1440 + start + step) % (7 * 1440) for step in range(length))


@pytest.mark.parametrize("seed", range(40))
def test_a_senders_name_stays_text_wherever_it_goes(seed):
    chance = random.Random(seed)
    fields = {
        "sender": (text := "".join(chance.choices('a/+#%$?&=",;\n\\{}. @ü', k=chance.randint(3, 9)))),
        "value": -2.25,
    }
    topic = read_template("{sender}/life", "topic").filled(fields)
    assert [*map(unquote, topic.split("/"))] == [text, "life"] and not {*"+#\n"} & {*topic} and topic[0] != "$"
    url = urlsplit(read_template("https://h/a/{sender}?who={sender}", "url").filled(fields))
    assert (unquote(url.path), url.path.count("/"), parse_qs(url.query)) == (f"/a/{text}", 2, {"who": [text]})
    for template in (
        '{"a": "to {sender}", "b": {"c": {sender}, "d": {value:.1f}}}',
        '{{"a": "to {sender}", "b": {{"c": {sender}, "d": {value:.1f}}}}}',
    ):
        assert json.loads(read_template(template, "payload").filled(fields)) == {
            "a": f"to {text}",
            "b": {"c": text, "d": -2.2},
        }
    (row,) = csv.reader(read_template("{sender},{value}", "payload").filled(fields).splitlines(keepends=True))
    assert row == ["'" * (text.lstrip(" ")[0] in "=+@") + text, "-2.25"]
