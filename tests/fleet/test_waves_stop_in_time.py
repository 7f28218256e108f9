"""The rollout's decisions, with made-up reports and a made-up clock, and the options that steer it."""

import math

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from inferd.cli.fleet.progress import ProgressPrinter
from inferd.fleet.operator.campaign import CampaignResult
from inferd.fleet.operator.rollout import Amount, NodeResult, Rollout, RolloutEnd, parse_waves
from inferd.fleet.operator.roster import Member, read_names
from inferd.fleet.release import Order, Release
from inferd.fleet.report import Report, ShadowFigures

PROPERTY = settings(derandomize=True, database=None, deadline=None, max_examples=100)
GROUP, TIMEOUT_S = "group:g", 300
ORDER = Order(target=GROUP, revision=1, release=Release(number=2), stage="rolling", admitted=())


def member(name, state="active", running=1, wanted=1, online=True):
    targets = {"running_target": GROUP, "wanted_target": GROUP, "seen": {GROUP: ORDER.rank}}
    return Member(name, online, {"health": "ok"}, Report(state=state, running=running, wanted=wanted, **targets))


ANSWERS = {
    "passes": {"running": 2, "wanted": 2},
    "fails": {"state": "rolled_back", "wanted": 2},
    "dies": {"state": "probation", "running": 2, "wanted": 2, "online": False},
}


def roll(fates, waves, max_failures):
    """Each admitted node answers as its fate says. Gives the outcome, and how many were admitted in each wave."""
    nodes = {f"n{number:03}": fate for number, fate in enumerate(fates)}
    rollout, sizes = Rollout(ORDER, {1}, parse_waves(waves), Amount.parse(max_failures), TIMEOUT_S), []
    for name in nodes:
        rollout.hear(member(name), 0)
    for now in range(0, 100 * TIMEOUT_S, TIMEOUT_S // 2):
        if outcome := rollout.advance(now):
            return outcome, sizes, rollout.results(now)
        admitted = nodes if rollout.admitted is None else rollout.admitted
        sizes += [len(admitted)] * (len(admitted) not in sizes)
        for name in admitted:
            rollout.hear(member(name, **ANSWERS[nodes[name]]), now)
    raise AssertionError("the rollout never ended")


@PROPERTY
@given(st.lists(st.sampled_from(["passes"] * 6 + [*ANSWERS]), min_size=1, max_size=60), st.integers(0, 3))
def test_no_wave_begins_once_too_many_have_failed_or_fallen_silent(fates, allowed):
    outcome, sizes, results = roll(fates, "1,10%,50%,100%", str(allowed))
    planned = sorted({1, math.ceil(len(fates) / 10), math.ceil(len(fates) / 2), len(fates)})
    too_many = [size for size in planned if size - fates[:size].count("passes") > allowed]
    assert sizes == [size for size in planned if not too_many or size <= too_many[0]]
    assert [*results.values()].count(NodeResult.DONE) == fates[: sizes[-1]].count("passes")
    if fates[: sizes[-1]].count("fails") > allowed:
        assert outcome is RolloutEnd.HALTED
    elif not too_many and "passes" in fates:
        assert outcome is RolloutEnd.COMPLETE


def test_a_large_fleet_whose_trials_proved_nothing_is_told_so_in_one_line(capsys):
    rollout = Rollout(ORDER, {1}, parse_waves("100%"), None, TIMEOUT_S)
    for number in range(30):
        node = member(f"n{number:02}", running=2, wanted=2)
        shadow = {"m": ShadowFigures(note=f"too little traffic: only {number} of 200 samples came in 600 s")}
        rollout.hear(Member(node.name, True, node.info, replace(node.report, shadow=shadow)), 0)
    ProgressPrinter().conclude(CampaignResult(ORDER, rollout.advance(0), rollout, rollout.results(0)), False)
    trial, verdict = capsys.readouterr().out.splitlines()
    assert trial.endswith("n04 and 25 more: too little traffic.") and "30 done" in verdict


def test_a_share_of_failures_counts_the_whole_group():
    assert roll(["fails"] * 2 + ["passes"] * 38, "10%,100%", "5%")[:2] == (RolloutEnd.COMPLETE, [4, 40])
    assert roll(["fails"] * 3 + ["passes"] * 37, "10%,100%", "5%")[:2] == (RolloutEnd.HALTED, [4])


@PROPERTY
@given(st.text("0123456789%,. -e", max_size=12), st.booleans())
def test_any_text_is_waves_that_end_with_everyone_or_a_message(text, ends_well):
    try:
        waves = parse_waves(text + ",100%" * ends_well)
    except ValueError as error:
        assert any(fix in str(error) for fix in ("such as", "as in", "Start with"))
    else:
        assert waves[-1].of(7) == 7 and all(wave.of(7) > 0 for wave in waves)


@pytest.mark.parametrize("text", ["a\nb\n", "\ufeffa\r\n\r\nb", "a\rb\r", "a, b", '"a";"b"', "# all\na\tb # c\na"])
def test_a_list_of_nodes_is_read_however_it_was_saved(tmp_path, text):
    (path := tmp_path / "nodes").write_bytes(text.encode())
    assert read_names(path) == ["a", "b"]


@pytest.mark.parametrize(
    ("content", "says"), [(b"a\nb/+", "nodes:2"), ("a".encode("utf-16"), "UTF-8"), (b"#", "no node")]
)
def test_a_wrong_list_of_nodes_is_explained(tmp_path, content, says):
    (path := tmp_path / "nodes").write_bytes(content)
    with pytest.raises(ValueError, match=says):
        read_names(path)
