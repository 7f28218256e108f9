"""The reply that C writes, against the envelope that Python makes."""

import json
import sys
import time
from datetime import datetime

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from inferd._mqtt import json_reply
from inferd.core.jobs import Outcome
from inferd.errors import Status
from inferd.protocol.replies import encode_reply, envelope, reply_for

texts, times = st.none() | st.text(), st.floats(0, 1e9)
outcomes = st.builds(
    Outcome,
    status=st.sampled_from(Status),
    error=texts,
    body=st.sampled_from([b"", b"{}", b'{"a":[1]}']),
    accelerator=texts,
    model_sha=texts,
    release=st.integers(0, 2**63),
    queue_ms=times,
    prepare_ms=times,
    infer_ms=times,
)


@settings(derandomize=True, deadline=None, database=None, max_examples=200)
@given(outcomes, texts, texts, st.text(), times)
def test_both_give_the_same_fields_in_the_same_order(outcome, request_id, node, model, total_ms):
    before = time.time()
    fast = json.loads(reply_for(outcome, request_id, node, model, total_ms))
    plain = json.loads(encode_reply(envelope(outcome, request_id, node, model, total_ms), outcome))
    assert before - 0.002 <= datetime.fromisoformat(fast["time"]).timestamp() <= time.time()
    assert len(fast["time"]) == len(plain["time"])
    assert repr(fast | {"time": None}) == repr(plain | {"time": None})


def test_wrong_arguments_are_refused_and_none_is_kept():
    arguments = ["ok", "id" * 9, *[None] * 5, 0.0, 0.0, 0.0, 0.0, 0, b"{}"]
    references = sys.getrefcount(arguments[1])
    for place in range(len(arguments)):
        with pytest.raises(TypeError):
            json_reply(*arguments[:place], object(), *arguments[place + 1 :])
    json_reply(*arguments)
    after = sys.getrefcount(arguments[1])
    assert after == references
