"""One run of `deploy` or `rollback`: read the target, sign, upload, follow the waves, and tidy up.

Everything that a later run needs is in the signed order on the broker, so this may be cut short at any point.
"""

import asyncio
import contextlib
import time
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from functools import cache, partial
from typing import Protocol

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from msgspec.structs import replace

from inferd.errors import SetupError
from inferd.fleet.content import Contents
from inferd.fleet.https import look_for_files
from inferd.fleet.keys import Keyring, key_id, keyring
from inferd.fleet.operator import fit
from inferd.fleet.operator.broker_store import BrokerStore
from inferd.fleet.operator.changes import ReleaseWithSites, changed_models, changes
from inferd.fleet.operator.gates import Evaluations, loosened
from inferd.fleet.operator.history import PastRelease, history_topic, recorded, seal_history
from inferd.fleet.operator.planning import TargetState
from inferd.fleet.operator.review import ReleaseReader, following, past_evaluations
from inferd.fleet.operator.rollout import (
    DEFAULT_WAVES,
    EVERYONE,
    Amount,
    NodeResult,
    Rollout,
    RolloutEnd,
    failures_allowed,
    parse_waves,
)
from inferd.fleet.operator.roster import Member, Roster, connected
from inferd.fleet.release import Blob, Order, Release, claimed, is_node, seal, unseal
from inferd.fleet.signing import Refused
from inferd.manifest.local import MqttSpec
from inferd.manifest.values import NAME
from inferd.mqtt.connection import Connection
from inferd.protocol.replies import timestamp

Planner = Callable[[TargetState], Order]
# It is given the one node that is the target, if it is one, the running release, and a way to say something.
Gate = Callable[[str | None, ReleaseWithSites | None, ReleaseReader, Callable[[str], None]], Awaitable[None]]
_TICK_S = 0.05
_WIND_DOWN_S = 30.0


@dataclass(frozen=True, kw_only=True)
class RolloutSpec:
    mqtt: MqttSpec
    target: str
    key: Ed25519PrivateKey
    also_trusted: Keyring
    named: Sequence[str]
    waves: Sequence[Amount] | None  # None: as usual for the command
    max_failures: Amount | None  # None: never halt
    timeout_s: float
    canaries: Sequence[str] = ()
    hold: bool = False
    note: str | None = None
    accept: bool = False


@dataclass(frozen=True)
class Proposal:
    """`plan` makes the order once the target has been read. `gate` may raise `SetupError`, which stops it."""

    plan: Planner
    contents: Contents
    gate: Gate | None = None
    evaluations: Evaluations | None = None  # None: it is no deploy, and has no gates


@dataclass(frozen=True)
class CampaignResult:
    order: Order
    outcome: RolloutEnd
    rollout: Rollout
    results: dict[str, NodeResult]

    @property
    def succeeded(self) -> bool:
        behind = {NodeResult.FAILED, NodeResult.STALLED}.intersection(self.results.values())
        return self.outcome in (RolloutEnd.COMPLETE, RolloutEnd.HELD) and not behind


class Progress(Protocol):
    def note(self, sentence: str) -> None: ...

    def planned(self, order: Order, before: Release | None, lines: list[str] | None) -> None:
        """`lines` are the changes from `before`, or None when a rollout is resumed."""

    def progressed(self, rollout: Rollout, results: dict[str, NodeResult]) -> None: ...


async def run_campaigns(proposal: Proposal, targets: Sequence[tuple[RolloutSpec, Progress]]) -> list[CampaignResult]:
    """Side by side, and none publishes unless all can."""
    async with contextlib.AsyncExitStack() as stack:
        campaigns = []
        for spec, progress in targets:
            campaigns.append(_Campaign(spec, await stack.enter_async_context(connected(spec.mqtt)), proposal, progress))
            await campaigns[-1].prepare()
        return await asyncio.gather(*(campaign.run() for campaign in campaigns))


class _Campaign:
    _order: Order  # the last one signed, or the first to be
    _state: TargetState
    _entry: PastRelease
    _waves: Sequence[Amount]
    _found: bytes  # what was on the target's topic

    def __init__(self, spec: RolloutSpec, connection: Connection, proposal: Proposal, progress: Progress) -> None:
        self._spec, self._connection, self._proposal, self._progress = spec, connection, proposal, progress
        self._store = BrokerStore(connection, spec.mqtt, max(spec.timeout_s, 30))
        self._store.watch(spec.target)  # before the roster's topics, whose answers then show that it has had its turn
        named = [spec.target.partition(":")[2]] if is_node(spec.target) else spec.named
        self._roster = Roster(connection, spec.mqtt.prefix, named)
        self._trusted = spec.also_trusted | keyring(spec.key.public_key())
        self._disconnected = False
        self._rival: Order | None = None
        self._signed: set[int] = set()  # revisions
        self._reader = ReleaseReader(self._store, spec.mqtt, self._trusted, proposal.contents)
        self._changed_at: Callable[[str], set[str]] | None = None  # if the first wave is a trial

    async def prepare(self) -> None:
        """Publishes nothing."""
        spec = self._spec
        await self._roster.first_look()
        self._connection.watch(self._connection_changed)
        members = self._roster.of(spec.target)
        is_gradual = self._proposal.evaluations is not None and len(members) > 1
        self._waves = spec.waves or (parse_waves(DEFAULT_WAVES) if is_gradual else (EVERYONE,))
        if spec.target not in self._store.orders and any(spec.target in m.report.seen for m in members if m.report):
            await self._store.look_up(spec.target)  # there was one, and to miss it would lose the history
        self._found = self._store.orders.get(spec.target, b"")
        self._state = await self._target_state(self._found, members)
        self._order = self._proposal.plan(self._state)
        self._store.changed = partial(self._notice_rival, self._found)
        await self._preflight(self._order, members)
        lines = [] if self._order.to_group else await self._review(self._order)
        self._entry = PastRelease(
            release=self._order.release.number,
            content=self._order.release.content,
            time=timestamp(time.time()),
            key=key_id(spec.key.public_key()),
            note=spec.note,
            restores=self._order.earlier[0].number if self._order.is_rollback else None,
            changes=("it follows its group",) if self._order.to_group else tuple(lines),
            evaluations=self._proposal.evaluations,
        )

    async def run(self) -> CampaignResult:
        spec, loop = self._spec, asyncio.get_running_loop()
        # A new order goes first, admitting nobody: it keeps other deploys from pruning the files that follow it.
        await self._publish(self._order)
        limits = spec.max_failures, spec.timeout_s
        rollout = Rollout(self._order, self._signed, self._waves, *limits, spec.canaries, spec.hold, self._changed_at)
        recording = await self._record(self._order.stage)
        await self._upload()

        def hear(member: Member) -> None:
            if member.belongs_to(spec.target):
                rollout.hear(member, loop.time())

        for member in self._roster.of(spec.target):
            rollout.hear(member, loop.time())
        self._roster.changed = hear
        outcome = await self._follow(rollout)
        await self._conclude(rollout, outcome, self._found if self._state.current is None else b"")
        if recording:
            await self._record(outcome)
        return CampaignResult(self._order, outcome, rollout, rollout.results(loop.time()))

    async def _target_state(self, found: bytes, members: list[Member]) -> TargetState:
        spec, current, number = self._spec, None, 0
        try:
            current = unseal(found, self._trusted, spec.target)[0] if found else None
        except Refused as refusal:
            number = said.release.number if (said := claimed(found)) else 0
            self._progress.note(
                f"The release on the broker is not believed, so nothing of it is kept for a rollback: {refusal} "
                "To keep the history across a change of key, add `--trust OLD.pub`."
            )
        allowed = failures_allowed(spec.max_failures, sum(member.online for member in members))
        past = await self._reader.history(spec.target)
        return TargetState(spec.target, current, members, number, allowed, past)

    async def _review(self, order: Order) -> list[str]:
        """Show what changes, and stop for a release that does not fit the nodes. Gives the changes."""
        spec, state, note = self._spec, self._state, self._progress.note
        reader, members = self._reader, following(state)
        node = spec.target.partition(":")[2] if is_node(spec.target) else None

        async def opened(release: Release | None) -> ReleaseWithSites | None:
            whole = await reader.opened(release, note) if release else None
            return whole.only(node) if whole and node else whole

        whole, running = await reader.opened(order.release, note), await opened(await reader.last_good(state))
        new, before, current = whole.only(node) if node else whole, running, state.current
        if current is not None and current.stage != "complete" and not current.to_group:
            halted = current.stage == "halted" and running is not None  # so most nodes run the last good one
            before = running if halted and not order.is_rollback else await opened(current.release)
        resumed = current is not None and current.release.number == order.release.number
        lines = [] if resumed else changes(before, new, members)
        weaker, stated = [], self._proposal.evaluations
        if stated is not None and running is not None:
            weaker = loosened(running, new, await past_evaluations(reader, state, running.release), stated, node or "")
        lines = weaker + lines
        self._progress.planned(order, before.release if before else None, None if resumed and not weaker else lines)
        if weaker and not spec.accept:
            raise SetupError(
                "nothing was published, since it removes or loosens a gate. Restore that, or add `--accept`."
            )
        if stated is not None and not spec.accept and not order.is_rollback and any(each.online for each in members):
            self._changed_at = cache(lambda name: changed_models(running.at(name) if running else None, new.at(name)))
        fit.check_canaries(spec.canaries, members)
        warnings: list[str] = []
        if self._proposal.gate is not None:
            warnings += fit.check_sources(new, members)
            warnings += fit.check_sites(whole, [*self._roster.members.values()] if node else state.members)
        for warning in warnings:
            note(f"Warning: {warning}")
        if self._proposal.gate is not None:
            await self._proposal.gate(node, running, reader, note)
        return lines

    async def _record(self, outcome: str) -> bool:
        """False if the history is left alone. That never stops a rollout."""
        spec = self._spec
        if self._found and self._state.current is None and outcome != RolloutEnd.COMPLETE:
            return True  # another key's history stays until the nodes have taken this one
        sealed = seal_history(spec.target, recorded(self._state.past, replace(self._entry, outcome=outcome)), spec.key)
        try:
            await self._store.retain([(history_topic(spec.mqtt.prefix, spec.target), sealed)])
        except SetupError as error:
            self._progress.note(f"The history{' and the note are' if spec.note else ' is'} not kept: {error}")
            return False
        return True

    async def _preflight(self, order: Order, members: list[Member]) -> None:
        """Whatever would stop the rollout, and can be known before anything is published."""
        spec, online = self._spec, [member.name for member in members if member.online]
        if not members or (len(self._waves) > 1 and not online):
            raise SetupError(
                f"no node of {spec.target} is online, so nothing was published. Check the name and the prefix, "
                "or add `--waves 100%` for the nodes to take it untried as they return. "
                "If the broker gives wildcards no retained messages, name the nodes with `--nodes FILE`."
            )
        is_tried = self._proposal.evaluations is not None and not spec.accept
        widest = max((wave.of(len(online)) for wave in self._waves[:-1]), default=len(online) * is_tried)
        seal(replace(order, admitted=tuple(sorted(online, key=len, reverse=True)[: int(widest) + 1])), spec.key)
        if order.to_group and members[0].report and members[0].report.overridden:
            group = members[0].info.get("group")
            if not (isinstance(group, str) and NAME.fullmatch(group) and await self._store.look_up(f"group:{group}")):
                raise SetupError(f"{members[0].name} has no group with a release to return to. Deploy one first.")
        if order.to_group:
            self._progress.planned(order, None, [])
        if order.release.files_url:
            for warning in await look_for_files(order.release, order.release.files_url, spec.mqtt):
                self._progress.note(warning)

    async def _publish(self, order: Order) -> None:
        """The time makes revisions rise even when the broker has lost the last one. No node reads it as a time."""
        self._stop_if_superseded()
        self._order = replace(order, revision=max(order.revision + 1, time.time_ns() // 10**6))
        self._signed.add(self._order.revision)
        await self._store.put(order.target, seal(self._order, self._spec.key))

    def _notice_rival(self, replaced: bytes, target: str, payload: bytes) -> None:
        theirs = claimed(payload) if target == self._spec.target and payload != replaced else None
        if theirs is not None and theirs.rank > self._order.rank:
            self._rival = theirs

    def _stop_if_superseded(self) -> None:
        if self._rival is not None:
            raise SetupError(
                f"another command has taken over {self._spec.target}, with release {self._rival.release.number}."
            )

    async def _upload(self) -> None:
        """Those files that the broker does not have whole."""
        release, contents = self._order.release, self._proposal.contents
        files = {file for file in release.files.values() if file.sha256 in contents and not release.files_url}
        if lacking := {file.sha256: contents[file.sha256] for file in files if await self._store.read(file) is None}:
            size = sum(map(len, lacking.values()))
            self._progress.note(f"Uploading {f'{size / 2**20:.1f} MB' if size >> 20 else f'{size / 1024:.1f} KB'}.")
            await self._store.upload(lacking)

    def _connection_changed(self) -> None:
        self._disconnected |= not self._connection.connected

    async def _follow(self, rollout: Rollout) -> RolloutEnd:
        loop = asyncio.get_running_loop()
        while True:
            if self._disconnected:  # the broker may come back without what it was given
                self._disconnected = False
                self._progress.note("The broker went away. Waiting for it.")
                await self._store.look_up(self._spec.target)
                await self._publish(self._order)
                await self._upload()
                async with self._store.in_time():
                    await self._roster.gather()
            self._stop_if_superseded()
            outcome = rollout.advance(loop.time())
            if rollout.admitted != self._order.admitted and outcome is not RolloutEnd.HALTED:
                await self._publish(replace(self._order, admitted=rollout.admitted))
            self._progress.progressed(rollout, rollout.results(loop.time()))
            if outcome is not None:
                return outcome
            await asyncio.sleep(_TICK_S)

    async def _conclude(self, rollout: Rollout, outcome: RolloutEnd, unverified: bytes) -> None:
        loop, target = asyncio.get_running_loop(), self._spec.target
        if outcome is RolloutEnd.HALTED and self._order.stage == "rolling":
            await self._publish(replace(self._order, stage="halted"))
            deadline = loop.time() + min(_WIND_DOWN_S, self._spec.timeout_s)
            while rollout.winding_down(self._order) and loop.time() < deadline:
                await asyncio.sleep(_TICK_S)
        reports = [member.report for member in self._roster.of(target) if member.report is not None]
        if outcome is RolloutEnd.HALTED and unverified and not any(map(rollout.has_seen, reports)):
            self._progress.note("No node accepts this key, so the release that was on the broker has been put back.")
            await self._store.put(target, unverified)
            await self._prune([*self._order.needed().values()])
            return
        if outcome is RolloutEnd.COMPLETE and self._order.stage != "complete":
            await self._publish(replace(self._order, stage="complete"))
        if self._order.retired:
            await self._prune(self._order.retired)
            await self._publish(replace(self._order, retired=()))

    async def _prune(self, blobs: Sequence[Blob]) -> None:
        reports = (member.report for member in self._roster.members.values() if member.online and member.report)
        known = {self._spec.target, *(report.running_target for report in reports if report.running_target)}
        if not await self._store.prune(blobs, known):
            files = ", ".join(blob.sha256 for blob in blobs)
            self._progress.note(f"Not every target's release can be seen from here, so these old files stay: {files}.")
