import json
import math
import os
import struct
import subprocess
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from inferd.core.model_info import TensorInfo
from inferd.errors import SetupError
from tests.streams.readings.bench import Bench
from tests.support.data import ROOT, need

quick = settings(derandomize=True, deadline=None, database=None, max_examples=80)
TASMOTA = {"Time": "2026-01-05T10:00:00", "ENERGY": {"Total": 3.1, "Power": [10, 20], "Voltage": 230}}


@pytest.mark.parametrize(
    "payload",
    [
        b'{"x": [1.5, 3], "a": {"y": [-2, 4]}, "unit": "g"}',
        b'[{"x": [1.5], "a.y": [-2]}, {"x": 3, "a": {"y": 4}}]',
        b'\xef\xbb\xbf [{"X": 0, "x": "1.5", "a.y": " -2 "}, {"x": 3e0, "a.y": "+4."}]\r\n\0',
        b'{"x": 1.5, "a.y": -2}\r\n\r\n{"x": 3, "a.y": 4, "z": nan}\n',
        b'{"id": "p", "data": {"readings": [{"x": 1.5, "a.y": -2}, {"x": 3, "a.y": 4}]}, "tags": [{"k": 1}]}',
        b'{"rows": [[1.5, -2], [3, 4]]}',
        b'{"columns": ["a.y", "t", "x"], "data": [[-2, 0, 1.5], [4, 1, 3]]}',
        b"[[1.5, -2], [3, 4]]",
        b"[1.5, -2]\n[3, 4]",
        b"1.5,-2\n3,4",
        b"\xef\xbb\xbf 1.5 , -2e0,\r\n\r\n+3, 4.\r\n\0",
        b"1,5;-2\r3;4\r",
        b"1.5\t-2\n3\t4\n",
        b"1.5   -2\n 3 4 ",
        b'time,"A.Y",X\n12:00,-2,"1.5"\n12:01,4,3\n',
        b"Pump 3; north\ny (g),x [m/s2]\n-2,1.5\n4,3",
        b"y (\xb0C) x (g)\n-2 1.5\n4 3",
    ],
)
def test_readings_come_as_sensors_publish_them(payload):
    bench = Bench(["x", "a.y"], 2)
    assert bench.send(payload) == [[1.5, -2, 3, 4]] and bench.counters.bad_readings == 0


@pytest.mark.parametrize(
    "payload",
    [
        b'{"x": [null, 3], "a.y": [1, 4]}',
        b'{"x": [NaN, 3], "a.y": [1, 4]}',
        b'[{"x": -nan, "a.y": 1}, {"x": 3, "a.y": 4, "note": "nan \\" inf"}]',
        b'[{"x": 1e999, "a.y": 1}, {"x": 3, "a.y": 4}]',
        b'[{"x": "1,5", "a.y": 1}, {"x": 3, "a.y": 4}]',
        b'[{"x": 1}, {"x": 3, "a.y": 4}]',
        b'[{"x": [1, 2], "a.y": [1]}, {"x": 3, "a.y": 4}]',
        b'[{"x": [1], "a.y": 1}, {"x": 3, "a.y": 4}]',
        b'{"x": 1, "a.y":\n{"x": 3, "a.y": 4}',
        b"[[1, 2, 3], [3, 4]]",
        b"1,5,2,5\n3,4",
        b'"1,234",1\n3,4',
        b"nan,1\n3,4",
        b"nan,nan\n3,4",
        b"1e999,1\n3,4",
        b",1\n3,4",
    ],
)
def test_a_bad_reading_costs_only_itself(payload):
    bench = Bench(["x", "a.y"])
    assert bench.send(payload) == [[3, 4]] and bench.counters.bad_readings == 1


@pytest.mark.parametrize("payload", [b"[" * 100_000, b'{"x": 1,5}', b'{"x": "\xff"}', b"1;2;3", b'"' * 99_999, b"\1\2"])
def test_what_is_no_reading_is_counted(payload):
    bench = Bench(["x"])
    assert bench.send(payload) == [] and bench.counters.bad_readings == 1


@pytest.mark.parametrize(
    ("fields", "payload", "rows"),
    [
        (["ENERGY.Power[1]", "ENERGY.Voltage"], TASMOTA, [[20, 230]]),
        (["ENERGY.Power[]"], TASMOTA, [[10], [20]]),
        (["SDS0X1.PM2.5"], {"SDS0X1": {"PM2": 1, "PM2.5": 7.5}}, [[7.5]]),
        (["a", "b", "c"], {"a": True, "b": "OFF", "c": "on"}, [[1, 0, 1]]),
        (["r[].v"], {"r": [{"v": 1}, {"v": 2}], "s": [{"v": 3}]}, [[1], [2]]),
        (["rpm", "v"], {"rpm": 9, "batch": [{"v": 1}, {"v": 2}]}, [[9, 1], [9, 2]]),
        (["x"], b"230.5", [[230.5]]),
    ],
)
def test_a_path_finds_its_value(fields, payload, rows):
    assert Bench(fields).send(payload) == rows


@pytest.mark.parametrize(
    ("fields", "length", "payload", "cause"),
    [
        (["ENERGY.Power"], 1, TASMOTA, "as `ENERGY.Power[0]`"),
        (["ENERGY.Power"], 2, TASMOTA, "as `ENERGY.Power[0]`"),
        (["ENERGY.Power", "ENERGY.Voltage"], 1, TASMOTA, "as `ENERGY.Power[0]`"),
        (["ENERGY.Power[2]"], 1, TASMOTA, "has no `ENERGY.Power[2]`"),
        (["v"], 1, {"r": [{"v": 1}], "s": [{"v": 3}]}, "several lists"),
        (["x", "y"], 1, b"ay,ax\n1,2", "has no `x`"),
        (["x", "y"], 1, b"x (g),x (m/s2),y\n1,2,3", "no one column that is `x`"),
    ],
)
def test_what_is_ambiguous_is_refused_with_its_cause(fields, length, payload, cause):
    bench = Bench(fields, length)
    assert bench.send(payload) == [] and cause in bench.problem()


def test_a_header_holds_for_the_messages_that_follow_and_an_error_is_none():
    bench = Bench(["x", "y"])
    assert bench.send("z (g),y (g),x (g)") == bench.send("bus error, will retry, soon") == []
    assert bench.send("3,2,1") == [[1, 2]]
    assert bench.send("Accel Y,Accel X,Accel Z") == bench.send("2,1,3") == []


@pytest.mark.parametrize(("packed", "code"), [("int8", "<b"), ("int16", "<h"), ("int32_be", ">i"), ("float32", "<f")])
def test_packed_readings_are_unpacked(packed, code):
    bench, payload = Bench(["x", "y"], 2, packed=packed), b"".join(struct.pack(code, v) for v in (91, -2, 3, 4))
    assert bench.send(payload[:-1]) == [] and bench.send(payload) == [[91, -2, 3, 4]]
    assert Bench(["x", "y"], packed="float32").send(struct.pack("<4f", math.nan, 1, 3, 4)) == [[3, 4]]


values = st.recursive(
    st.none() | st.floats() | st.integers() | st.sampled_from(["", "x", "1 V"]),
    lambda inner: st.dictionaries(st.sampled_from("xy"), inner),
    max_leaves=4,
)


@quick
@given(st.lists(st.dictionaries(st.sampled_from("xy"), values | st.integers(1, 9)), max_size=4))
def test_only_readings_with_every_field_a_number_are_fed(readings):
    rows = [[reading.get(key) for key in "xy"] for reading in readings]
    good = [[*map(float, row)] for row in rows if all(type(v) in (int, float) and abs(v) < 3.4e38 for v in row)]
    bench = Bench(["x", "y"])
    assert bench.send(json.dumps(readings)) == good and bench.counters.bad_readings == len(rows) - len(good)


@quick
@given(
    st.lists(st.binary(max_size=40) | st.text('0123,;.\t\n\r" xyte-{}[]:', max_size=30).map(str.encode), max_size=4),
    st.sampled_from([{}, {"time": "t"}, {"source": "mqtt:spBv1.0/g/+/n"}, {"source": "mqtt:spBv1.0/{field}/+/n"}]),
)
def test_no_message_gives_anything_but_whole_finite_readings(payloads, keys):
    bench = Bench(["x", "y"], **keys)
    topic = "spBv1.0/g/NDATA/n" if "source" in keys else "t"
    rows = [row for payload in payloads for row in bench.send(payload, topic)] + bench.wait()
    assert all(len(row) == 2 and all(map(math.isfinite, row)) for row in rows)


def test_fields_feed_inputs_by_name_with_text_and_constants():
    inputs = (
        *(TensorInfo(name, "float32", (-1, 1)) for name in ("temp", "rpm")),
        TensorInfo("kind", "string", (-1, 1)),
    )
    reading = {"rpm": 1000, "t": {"c": 90}, "temp": 90, "kind": "pump"}
    for fields in (["kind", "rpm", "temp"], {"kind": {"value": "pump"}, "rpm": {"value": "1e3"}, "temp": "t.c"}):
        assert Bench(fields, inputs=inputs).send(reading) == [[90, 1000, "pump"]]
    for fields, cause in (
        (["rpm", "t.c", "kind"], "would feed the input `temp`"),
        (["temp", "rpm"], "which 2 fields do not fill"),
        ({"temp": {"value": "hot"}, "rpm": "rpm", "kind": "kind"}, "takes a number"),
    ):
        with pytest.raises(SetupError, match=cause):
            Bench(fields, inputs=inputs)


ENCODE = """
import pysparkplug as sp
T = sp.DataType
def metric(name, kind, value, alias=None, time=1767607200000, **keys):
    return sp.Metric(time, name, kind, value=value, alias=alias, **keys)
def data(*metrics):
    return sp.DData(1767607200000, 1, metrics).encode()
born = [metric("Motor/Temp", T.INT16, -40, 7), metric("Motor/Load", T.FLOAT, 0.5, 8), metric("Run", T.BOOLEAN, True, 9)]
for payload in (
    sp.DBirth(1767607200000, 0, (*born, metric("Serial", T.STRING, "A1", 10))).encode(include_dtypes=True),
    data(metric(None, T.INT16, -3, 7), metric(None, T.BOOLEAN, False, 9, 1767607200004)),
    data(metric(None, T.STRING, "A2", 10)),
    data(metric(None, T.FLOAT, 1.5, 8, 1767607202000), metric(None, T.FLOAT, 1.0, 8, 1767607201000)),
    data(metric(None, T.FLOAT, 9.0, 8, is_historical=True)),
    data(metric(None, T.FLOAT, None, 8, is_null=True)),
    sp.NDeath(None, metric("bdSeq", T.INT64, 0)).encode(),
):
    print(payload.hex())
"""


def test_sparkplug_is_read_by_name_with_the_aliases_of_its_births():
    need((folder := ROOT / ".cache/sparkplug").is_dir(), "pysparkplug: make .cache/sparkplug/.made")
    printed = subprocess.check_output([sys.executable, "-c", ENCODE], env=os.environ | {"PYTHONPATH": str(folder)})
    birth, change, other, two, past, null, death = map(bytes.fromhex, printed.decode().split())
    bench = Bench(["Motor/Temp", "Motor/Load", "Run"], source="mqtt:spBv1.0/plant/DDATA/+/+")

    def send(payload, kind="DDATA", at=0.0):
        return bench.send(payload, f"spBv1.0/plant/{kind}/edge" + "/press" * (kind[0] == "D"), at) + bench.wait()

    assert send(change) == [] and "rebirth" in bench.problem("edge/press")
    assert send(birth, "DBIRTH") == [[-40, 0.5, 1]] and send(change, "DCMD") == []
    assert send(change, at=1e6) == [[-3, 0.5, 0]] and send(other) == []
    assert send(two) == [[-3, 1, 0], [-3, 1.5, 0]]
    assert send(past) == [] and send(change) == [[-3, 1.5, 0]]
    assert send(null) == send(change) == []
    assert send(death, "NDEATH") == [] and "death" in bench.pipeline.senders.by_name["edge/press"].record.quiet
