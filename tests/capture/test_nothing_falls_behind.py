"""Pacing, the decoder's backlog and topic filters: the parts that decide what is skipped."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from inferd.capture.pacing import GIVE_UP_AFTER_S, PacketQueue, RateLimit
from inferd.protocol.topics import matches
from inferd.streams.feeds.subscriptions import sender_of
from inferd.util.topic_filters import overlap

quick = settings(derandomize=True, deadline=None, database=None, max_examples=80)


@quick
@given(st.lists(st.floats(-0.04, 0.04), min_size=50, max_size=50), st.sampled_from([5, 7, 12.5, 30]))
def test_fps_is_a_ceiling_that_jitter_does_not_lower(jitters, source_fps):
    pace = RateLimit(5)
    admitted = sum(map(pace.admit, sorted(n / source_fps + jitter for n, jitter in enumerate(jitters))))
    assert admitted == 50 if source_fps == 5 else abs(admitted - 50 * 5 / source_fps) <= 2


@pytest.mark.parametrize("source_fps", [5.5, 6, 7, 8, 9, 12.5, 25])
def test_any_faster_source_gives_the_whole_rate(source_fps):
    pace = RateLimit(5)
    assert abs(sum(pace.admit(n / source_fps) for n in range(int(100 * source_fps))) - 500) <= 1


@quick
@given(st.integers(1, 100), st.floats(0.001, 0.5))
def test_a_slow_decoder_stays_near_the_present_and_resumes_at_key_frames(interval, decode_s):
    backlog, free_at, taken, dropped = PacketQueue(), 0.0, [-1], 0
    for number in range(400):
        now = number / 25
        backlog.add(number, 1000, number % interval == 0, now)
        while backlog and free_at <= now:
            packet, arrived, missed = backlog.take()
            assert now - arrived <= GIVE_UP_AFTER_S and (packet == taken[-1] + 1 or packet % interval == 0)
            taken.append(packet)
            free_at, dropped = max(free_at, arrived) + decode_s, dropped + len(missed)
    assert dropped == taken[-1] + 2 - len(taken) and (not dropped or decode_s > 1 / 25)


filters = st.builds(
    lambda levels, tail: "/".join(levels + tail),
    st.lists(st.sampled_from("ab+"), min_size=1, max_size=3),
    st.sampled_from([[], ["#"]]),
)
TOPICS = [*"ab", *(f"{a}/{b}" for a in "ab" for b in "ab")]
TOPICS += [f"{a}/{b}" for a in "ab" for b in TOPICS[2:]]


@quick
@given(filters, filters)
def test_filters_overlap_when_a_topic_matches_both_and_senders_never_collide(one, other):
    assert overlap(one, other) == any(matches(one, topic) and matches(other, topic) for topic in TOPICS)
    senders = [sender_of(one, topic) for topic in TOPICS if matches(one, topic)]
    assert len(set(senders)) == len(senders)
