import io
import random

import msgspec
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from inferd.core.model_info import TensorInfo
from inferd.core.signals import FLOAT, Encoding, Window
from inferd.files.signals import window_file
from inferd.inputs.wav import window_values
from inferd.streams.readings.rhythm import UNKNOWN_PATIENCE_S, Rhythm
from inferd.streams.readings.values import moment
from tests.streams.readings.bench import Bench

quick = settings(derandomize=True, deadline=None, database=None, max_examples=60)


def windows(times, length, timed=False, **keys):
    bench = Bench(["x"], length, **keys | ({"time": "t"} if timed else {}))
    sent = [bench.send({"x": n, "t": at}, at=0 if timed else at) for n, at in enumerate(times)]
    return [window for some in (*sent, bench.wait()) for window in some]


@quick
@given(st.integers(1, 6), st.integers(1, 8), st.lists(st.integers(1, 9), max_size=8), st.booleans())
def test_every_window_is_cut_whatever_the_messages(length, hop, sizes, timed):
    bench, total, cut = Bench(["x"], length, hop=hop, **{"time": "t"} if timed else {}), 0, []
    for at, size in enumerate(sizes):
        cut += bench.send([{"x": n, "t": n} for n in range(total, total + size)], at=at * 1000.0)
        total += size
    assert cut + bench.wait() == [[*range(start, start + length)] for start in range(0, total - length + 1, hop)]
    assert (np.diff([one.time for one in bench.cuts]) > 0).all()
    assert not timed or [one.time for one in bench.cuts] == [*range(length - 1, total, hop)]


@pytest.mark.parametrize("timed", [False, True])
def test_only_a_gap_well_past_a_stated_rate_starts_a_window_afresh(timed):
    bursts = [11 * burst + n / 100 for burst in range(3) for n in range(6)]
    assert windows(bursts, 8, timed) == windows(bursts, 8, timed, every_s=11) == [[*range(8)], [*range(8, 16)]]
    broken = [n / 20 + 5 * (n > 2) for n in range(7)]
    assert windows(broken, 4, timed, sample_rate_hz=20) == windows(broken, 4, timed, every_s=1) == [[3, 4, 5, 6]]
    assert windows(broken, 4, timed) == [[0, 1, 2, 3]]


def test_neither_a_bad_reading_nor_a_wait_at_the_broker_breaks_a_window():
    bench = Bench(["x"], 3, sample_rate_hz=1)
    for at, value in enumerate([1, *[None] * 20, 2]):
        assert bench.send({"x": value}, at=at) == []
    assert bench.send({"x": 3}, at=500, waited=True) == [[1, 2, 3]]
    timed = Bench(["x"], 2, sample_rate_hz=1, time="t")
    timed.send([{"x": value, "t": at} for at, value in enumerate([1, *[None] * 20, 2])])
    assert timed.wait() == [[1, 2]]


def test_each_window_of_a_message_has_its_own_time():
    paced, unpaced = Bench(["x"], 2, sample_rate_hz=4), Bench(["x"], 2)
    for bench in (paced, unpaced):
        bench.send([0] * 6, at=100)
        bench.send([0] * 6, at=101.5)
    assert [round(cut.time, 3) for cut in paced.cuts] == [99, 99.5, 100, 100.5, 101, 101.5]
    assert [round(cut.time, 3) for cut in unpaced.cuts] == [99.998, 99.999, 100, 100.5, 101, 101.5]


@quick
@given(st.integers(0, 10**6))
def test_readings_that_overtake_each_other_or_come_again_give_the_same_windows(seed):
    chance, bench, cut = random.Random(seed), Bench(["x"], 4, time="t"), []
    arrivals = [(n / 10 + chance.random() / 5, n) for n in range(40)]
    for at, n in sorted(arrivals + [(at + chance.random() * 9, n) for at, n in chance.sample(arrivals, 9)]):
        cut += bench.send({"x": n, "t": 1000 + n}, at=at)
    assert cut + bench.wait() == [[*range(n, n + 4)] for n in range(0, 40, 4)]


def test_a_straggler_takes_its_place_and_a_backlog_has_windows_of_its_own():
    bench = Bench(["x"], 3, time="t")
    sent = [bench.send({"x": t, "t": t}, at=at / 2) for at, t in enumerate([50, 52, 51, 53, 1, 2, 3, 54, 55])]
    assert [window for some in (*sent, bench.wait()) for window in some] == [[50, 51, 52], [1, 2, 3], [53, 54, 55]]
    assert [(cut.time, cut.is_past) for cut in bench.cuts] == [(52, False), (3, True), (55, False)]


def test_a_clock_that_is_set_back_becomes_the_present():
    bench = Bench(["x"], time="t")
    for at, time in enumerate([9000, 9300, 10, 310, 610]):
        bench.send({"x": 0, "t": time}, at=at * 300)
    bench.wait()
    assert [cut.is_past for cut in bench.cuts] == [False, False, True, False, False]


def test_a_time_is_read_as_devices_write_it():
    from zoneinfo import ZoneInfo

    berlin, ten = ZoneInfo("Europe/Berlin"), 1767607200
    same = [ten, ten * 1000, str(ten * 10**9), "2026-01-05T11:00:00", "2026-01-05 10:00:00z", "2026-01-05T12:00+02:00"]
    assert {moment(value, berlin, 0) for value in same} == {ten}
    assert {moment(value, berlin, 0) for value in ("01/05/2026", "12:00", None, True, -1, "9999-12-31T23:59", [1])} == {
        None
    }
    twice = 1792888200  # 02:30 on the night that summer time ends
    assert [moment("2026-10-25T02:30:00", berlin, now) for now in (twice, twice + 3600)] == [twice, twice + 3600]


def test_one_value_a_topic_is_joined_without_tearing_a_report():
    bench = Bench(["power", "PM2.5", "sw.on"], source="mqtt:esp/+/sensor/{field}/state", every_s=60)

    def report(at, sender="a", **values):
        topics = (f"esp/{sender}/sensor/{name.replace('pm', 'PM2.5')}/state" for name in values)
        sent = [bench.send(value, topic, at) for topic, value in zip(topics, values.values(), strict=True)]
        return [row for some in (*sent, bench.wait(at + 1)) for row in some]

    assert report(0, power="500", uptime="9", pm="2", sw={"on": True}) == [[500, 2, 1]]
    assert report(10, "b", power="7") == [] and "no value for `PM2.5`" in bench.problem("b")
    assert report(60, power="1500", pm='"3"') == [[1500, 3, 1]]
    assert report(70, pm="nan") == report(80, power="1") == [] and report(90, pm="4") == [[1, 4, 1]]
    assert report(200, power="2", pm="5") == [] and "`sw.on` has gone quiet" in bench.problem("a")
    assert report(210, sw={"on": "OFF"}) == [[2, 5, 0]]


def test_fields_of_other_topics_are_joined_by_sender_or_shared():
    fields = {
        "power": "ENERGY.Power[0]",
        "temp": {"source": "mqtt:tele/+/TEMP", "path": "DS18B20.Temperature"},
        "outside": {"source": "mqtt:weather"},
    }
    bench = Bench(fields, source="mqtt:tele/+/SENSOR")
    bench.send("-3.5", "weather")
    for sender, temp in (("a", 20), ("b", 80)):
        bench.send({"DS18B20": {"Temperature": temp}}, f"tele/{sender}/TEMP")
    assert bench.send({"ENERGY": {"Power": [5, 6]}}, "tele/b/SENSOR") == [[5, 80, -3.5]]
    assert bench.send({"ENERGY": {"Power": [7, 6]}}, "tele/a/SENSOR", 9) + bench.wait(10) == [[7, 20, -3.5]]
    assert bench.send({"ENERGY": {"Power": [8, 6]}}, "tele/a/SENSOR", 4000) + bench.wait() == []


def test_a_partial_update_keeps_the_other_fields_but_makes_no_sample_of_a_signal():
    single, longer = Bench(["power", "voltage"]), Bench(["power", "voltage"], 2)
    updates = [
        {"power": 1},
        {"power": 2, "voltage": 230},
        {"linkquality": 9},
        {"power": 3},
        {"power": 4, "voltage": 231},
    ]
    assert [single.send(update) for update in updates] == [[], [[2, 230]], [], [[3, 230]], [[4, 231]]]
    assert [longer.send(update) for update in updates][-1] == [[2, 230, 4, 231]]


def test_a_rhythm_is_its_longest_usual_gap():
    def patience(times):
        rhythm = Rhythm(0, 0)
        for at in times:
            rhythm.hear(at, waited=False)
        return rhythm.patience_s(None)

    assert patience([]) == patience([0.01, 0.02, 0.03]) == UNKNOWN_PATIENCE_S
    assert patience([300, 600]) == 900 and patience([n / 20 for n in range(99)]) == 10
    assert 32 < patience([11 * burst + n / 100 for burst in range(3) for n in range(6)]) < 34
    assert patience([*range(9), 10**5]) <= 120 and patience([*range(9), *range(10**5, 10**5 + 2000)]) == 10
    assert patience([10, 310]) > 300


@pytest.mark.parametrize(
    ("shape", "keys", "fed"),
    [
        ((1, 3, 2), {}, [1, 2, 3, 4, 5, 6]),
        ((1, 6), {}, [1, 2, 3, 4, 5, 6]),
        ((-1, 2, 3, 1), {}, [1, 3, 5, 2, 4, 6]),
        ((1, -1, 2), {"window": 3}, [1, 2, 3, 4, 5, 6]),
    ],
)
def test_a_window_follows_the_models_shape_and_is_kept_as_a_file_that_numpy_reads(shape, keys, fed):
    bench = Bench(["x", "y"], inputs=(TensorInfo("x", "float32", shape),), **keys)
    bench.send("1,2\n3,4\n5,6")
    window = Window(Encoding(FLOAT, 8, 2, 0), bench.cuts[0].data, 3, transposed=bench.plan.windowing.transposed)
    file, kind = window_file(msgspec.msgpack.encode(window))
    assert window_values(window).tolist() == fed
    assert np.load(io.BytesIO(file)).tolist() == [[1, 2], [3, 4], [5, 6]] and kind == "application/x-npy"
