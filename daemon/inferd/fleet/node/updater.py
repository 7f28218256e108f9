"""The work of each phase in `lifecycle.py`: the store, the transfers and the host, joined up."""

import asyncio
import contextlib
import logging
from collections.abc import Callable, Mapping
from pathlib import Path

from msgspec.structs import replace

from inferd.core.host import Host, Staged, Workload
from inferd.fleet.content import file_url, unpack
from inferd.fleet.node.held_inputs import HeldInputs
from inferd.fleet.node.kept_streams import KeptStreams
from inferd.fleet.node.ledger import MOST_INTERRUPTIONS, Candidate, Ledger
from inferd.fleet.node.lifecycle import TABLE, End, Phase, PhaseError, Wakeup
from inferd.fleet.node.probation import Probation, by_model
from inferd.fleet.node.shadow import ShadowTrial
from inferd.fleet.node.store import ReleaseStore
from inferd.fleet.release import CHUNK_BYTES, File, Order, Release
from inferd.fleet.signing import Refused
from inferd.fleet.sites import at_site, read_sites, sites_file
from inferd.fleet.transfer import FetchError, from_broker
from inferd.manifest.action_rules import sending_faults
from inferd.manifest.models import by_label
from inferd.mqtt.connection import Connection
from inferd.util.backoff import Backoff

log = logging.getLogger(__name__)
_SPARE_BYTES = 1 << 20  # left free for the ledger and the outbox
_LONGEST_ERROR = 1000
_RECHECK_PAUSES_S = (1.0, 4.0)  # a check that is timed may only have met a busy moment


class Updater:
    """Its public fields are for the status, and `changed` is called when they may have changed."""

    def __init__(self, host: Host, broker: Connection, held: HeldInputs, changed: Callable[[], None]) -> None:
        node = host.manifest.node
        self.phase, self.ledger = Phase.IDLE, Ledger()
        self.candidate: Candidate | None = None  # what the phases are working on
        self.trouble: str | None = None
        self.refusing = False  # the trouble is a chunk that was not signed
        self.fetched_percent = 0
        self.trial: tuple[Candidate, ShadowTrial] | None = None  # the last one, whose figures outlast it
        self._host, self._broker, self._held, self._changed = host, broker, held, changed
        self._store = ReleaseStore(Path(node.state_dir) / "releases" / node.name)
        self._orders: dict[str, Order] = {}
        self._wakeup = Wakeup()
        self._probation = Probation(host, self._wakeup)
        self._backoff = Backoff(2.0, 600.0)
        self._on_trial = False  # the ledger counts a try that has yet to end

    async def restore(self) -> None:
        """Serve the stored release, if there is one, with no need of the broker."""
        self.ledger = await self._store.do(self._store.load)
        if self.ledger.good:
            await self._serve_last_good()

    def follow(self, order: Order, ledger: Ledger) -> None:
        """Take an order that has been verified, and the ledger that has accepted it."""
        self._orders[order.target] = order
        self._remember(ledger)
        self._wakeup.set()

    def disregard(self, target: str) -> None:
        """Forget an order whose key is no longer trusted. A release that it has begun is withdrawn."""
        self._orders.pop(target, None)
        self._wakeup.set()

    async def run(self) -> None:
        work = {
            Phase.IDLE: self._idle,
            Phase.FETCHING: self._fetch_while_wanted,
            Phase.CHECKING: self._check,
            Phase.PROBATION: self._serve_probation,
            Phase.REVERTING: self._revert,
            Phase.PAUSED: self._pause,
        }
        while True:
            self._changed()
            try:
                await work[self.phase]()
            except PhaseError as error:
                self._advance(error.end, str(error))
            except Refused as refusal:
                self._advance(End.UNFIT, str(refusal))
            except FetchError as error:
                self._advance(End.TROUBLE, str(error))
            except OSError as error:
                self._advance(End.TROUBLE, f"cannot write to {self._store.folder}: {error.strerror}.")
            except Exception as error:  # the next release may be the cure, so the node must stay open to it
                log.exception("a fault in inferd")
                self._advance(End.TROUBLE, f"inferd failed: {error!r:.300}. Please report it.")
            else:
                self._advance(End.DONE)

    async def close(self) -> None:
        """Call this once `run` has been cancelled. A clean stop is not held against the release."""
        await self._store.do(self._store.save_if_possible, self.ledger.excusing() if self._on_trial else self.ledger)
        self._store.close()

    def _advance(self, end: End, why: str = "") -> None:
        assert self.candidate is not None
        step, release = TABLE[self.phase, end], self.candidate.release
        for name, file in release.files.items():
            why = why.replace(str(self._store.path(file)), name).replace(f"on {file.sha256}", f"on {name}")
        why, goes_on = why[:_LONGEST_ERROR], end in (End.DONE, End.STAGED)
        if step.verdict is not None:
            self._remember(self.ledger.failing(self.candidate, step.verdict, why))
        elif self._on_trial and not goes_on:
            self._remember(self.ledger.excusing())
        self._on_trial &= goes_on
        if end is End.TROUBLE:
            self.trouble, self.refusing = why, self.refusing and why == self.trouble
        elif step.phase in (Phase.SHADOW, Phase.PROBATION):
            self.trouble = None
        self.phase = step.phase
        idle = "active" if end is End.DONE else "set aside"
        reached = idle if step.phase is Phase.IDLE else step.phase.name.lower()
        log.info("release %d: %s", release.number, step.verdict or reached)

    def _remember(self, ledger: Ledger) -> None:
        self.ledger = ledger
        self._store.do(self._store.save_if_possible, ledger)

    def choose(self) -> Candidate | None:
        return self.ledger.choose(self._orders, self._host.manifest.node.name)

    def _wanted(self) -> bool:
        return self.choose() == self.candidate

    async def _idle(self) -> None:
        self.trouble, self.refusing, self.fetched_percent = None, False, 0
        self._backoff.reset()
        if self.candidate is not None:  # not at start-up, when a file may be half-way through its transfer
            await self._prune()
        self.candidate = None
        await self._wakeup.until(self.choose)
        self.candidate = self.choose()

    async def _pause(self) -> None:
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(self._backoff.next()):
                await self._wakeup.until(lambda: not self._wanted())
                raise PhaseError(End.WITHDRAWN)

    async def _fetch_while_wanted(self) -> None:
        fetching = asyncio.create_task(self._fetch())
        fetching.add_done_callback(lambda _: self._wakeup.set())
        try:
            await self._wakeup.until(lambda: fetching.done() or not self._wanted())
        finally:
            fetching.cancel()
            await asyncio.gather(fetching, return_exceptions=True)
        if not self._wanted() or fetching.cancelled():
            raise PhaseError(End.WITHDRAWN)
        fetching.result()

    async def _fetch(self) -> None:
        assert self.candidate is not None
        release = self.candidate.release
        if self.ledger.interruptions(self.candidate) >= MOST_INTERRUPTIONS:
            raise PhaseError(End.BAD, f"the node went down {MOST_INTERRUPTIONS} times while trying this release.")
        if (sites := sites_file(release)) is not None:
            self._unpack(at_site(release))
            await self._download({"`nodes`": sites}, release.files_url)
        own = await self._store.do(self._own_part, release)
        self._unpack(own)
        await self._download(own.files, release.files_url)

    def _unpack(self, release: Release) -> Workload:
        workload, fleet = unpack(release, self._store.path), self._host.manifest.fleet
        for name in (name for name, spec in workload.models.items() if spec.code and not (fleet and fleet.allow_code)):
            raise Refused(f"model {name} has `code`, which this node does not take. Set its `fleet.allow_code`.")
        return workload

    def _own_part(self, release: Release) -> Release:
        """With this site's values in place. It reads the store."""
        if (file := sites_file(release)) is None:
            return release
        name = self._host.manifest.node.name
        return at_site(release, read_sites(self._store.path(file).read_bytes(), only=name).get(name))

    async def _download(self, files: Mapping[str, File], files_url: str | None) -> None:
        store, mqtt = self._store, self._host.manifest.mqtt
        await self._prune()
        firsts = {file: await store.do(store.resume, file) for file in await store.do(store.lacking, files.values())}
        total = sum(file.size for file in firsts)
        left = sum(max(file.size - first * CHUNK_BYTES, 0) for file, first in firsts.items())
        await self._make_room(left)
        for file, first in firsts.items():
            name = next(name for name, named in files.items() if named == file)
            if files_url:
                from inferd.fleet.https import from_https

                chunks = from_https(file_url(files_url, file), mqtt, name, file, first, self._delayed)
            else:
                chunks = from_broker(self._broker, mqtt.prefix, name, file, first, self._delayed)
            async with contextlib.aclosing(chunks):
                async for chunk in chunks:
                    await store.do(store.append, file, chunk)
                    left -= len(chunk)
                    self.trouble, self.refusing, self.fetched_percent = None, False, 100 * (total - left) // total
                    self._backoff.reset()
                    self._changed()
            if not await store.do(store.finish, file):
                raise FetchError(f"{name} was written, but does not read back as it was signed. Check the disk.")

    def _delayed(self, trouble: str, refusing: bool) -> None:
        self.trouble, self.refusing = trouble, refusing
        self._changed()

    async def _make_room(self, size: int) -> None:
        """The release before the running one is only a convenience, and gives way."""
        store, needed = self._store, size + _SPARE_BYTES
        if size and await store.do(store.free_bytes) < needed:
            self._remember(replace(self.ledger, good=self.ledger.good[:1]))
            await self._prune()
            self._remember(self.ledger)  # again, since a full disk may only now have room for it
            if (free := await store.do(store.free_bytes)) < needed:
                room = f"it needs {needed / 2**20:.1f} MB in {store.folder}, and {free / 2**20:.1f} MB is free"
                raise PhaseError(End.TROUBLE, f"the disk is too full: {room}. Make room.")

    async def _prune(self) -> None:
        releases = [candidate.release for candidate in (*self.ledger.good, self.choose()) if candidate is not None]
        # A halted rollout may be resumed, and the transfer with it.
        failed = {failure.id for failure in self.ledger.failures}
        releases += [o.release for o in self._orders.values() if Candidate(o.target, o.release).id not in failed]
        await self._store.do(self._store.prune, {file.sha256 for each in releases for file in each.files.values()})

    async def _check(self) -> None:
        assert self.candidate is not None
        workload = self._unpack(await self._store.do(self._own_part, self.candidate.release))
        self._spare_local_streams(workload)
        for key, why in sending_faults(workload.streams or {}, self._host.manifest, is_whole=True):
            raise PhaseError(End.BAD, f"{'.'.join(map(str, key))}: {why}")
        if lost := KeptStreams(self._host, workload).lost_source():
            raise PhaseError(End.BAD, lost)
        self.ledger, self._on_trial = self.ledger.beginning(self.candidate), True
        await self._store.do(self._store.save, self.ledger)  # first, in case loading it takes the node down
        timed = {name for name, spec in workload.models.items() if any(c.max_latency_ms for c in spec.checks)}
        for pause_s in (*_RECHECK_PAUSES_S, None):
            async with self._host.stage(workload) as staged:
                if not staged.failures:
                    return await self._switch(workload, staged)
                if pause_s is None or not timed.issuperset(staged.failures):
                    raise PhaseError(End.BAD, by_model(staged.failures))
            await asyncio.sleep(pause_s)
        return None

    async def _switch(self, workload: Workload, staged: Staged) -> None:
        if staged.unplaced:
            raise PhaseError(End.TROUBLE, by_model(staged.unplaced))
        await self._try_in_shadow(workload, staged)
        if not self._wanted():
            raise PhaseError(End.WITHDRAWN)
        self._probation.begin(workload.release, KeptStreams(self._host, workload))
        staged.commit()

    async def _try_in_shadow(self, workload: Workload, staged: Staged) -> None:
        """Not for a release that has been good before: a rollback must not wait, and is meant to disagree."""
        assert self.candidate is not None
        order, self.trial = self._orders.get(self.candidate.target), None
        if order is None or order.is_rollback or order.release != self.candidate.release:
            return
        trial = ShadowTrial(self._host, workload, staged, self._held if order.is_on_trial else None, self._wakeup)
        self.trial = self.candidate, trial
        if trial.has_work:
            self._advance(End.STAGED)
            self._changed()
        await trial.run(self._wanted, self._changed)
        unproven = {name: f"{each.note}." for name, each in trial.figures().items() if each.verdict == "unproven"}
        if unproven and order.is_on_trial and len(order.admitted_nodes) == 1:  # else another node may yet prove it
            fix = "Choose a `--canary` with traffic, or deploy with `--accept`."
            raise PhaseError(End.BAD, f"its shadow trial is unproven: {by_model(unproven)} {fix}")

    def _spare_local_streams(self, workload: Workload) -> None:
        for name, stream in self._host.manifest.streams.items() if workload.streams is None else ():
            for model in (stream.model, *by_label(stream.then).values()):
                if model in self._host.workload.models and model not in workload.models:
                    fix = "Keep the model, or give the release `streams`."
                    raise PhaseError(End.BAD, f"it lacks model {model}, which this node's stream {name} uses. {fix}")

    async def _serve_probation(self) -> None:
        assert self.candidate is not None
        await self._probation.serve(self._wanted)
        # Confirmed in memory first, so that an order arriving during the write cannot save the ledger without it.
        before, self.ledger = self.ledger, self.ledger.confirming(self.candidate)
        try:
            await self._store.do(self._store.save, self.ledger)
        except OSError:
            self.ledger = replace(before, marks=self.ledger.marks)
            raise
        self._on_trial = False

    async def _revert(self) -> None:
        while True:
            try:
                await self._serve_last_good()
                break
            except OSError as error:  # no memory or descriptors to load it with, just now
                log.error("cannot go back to the last good release yet: %s", error.strerror)
                await asyncio.sleep(1)
        if not self._wanted():
            raise PhaseError(End.WITHDRAWN)

    async def _serve_last_good(self) -> None:
        """Failures and all: it has served before, and the workers keep trying a model that does not load."""
        workload = None
        while self.ledger.good and (workload := await self._if_whole(self.ledger.good[0].release)) is None:
            self.ledger = replace(self.ledger, good=self.ledger.good[1:])  # so its order has it fetched again
        async with self._host.stage(workload or Workload(self._host.manifest.models)) as staged:
            staged.commit()

    async def _if_whole(self, release: Release) -> Workload | None:
        store, sites = self._store, sites_file(release)
        try:
            if sites is None or not await store.do(store.lacking, [sites]):
                own = await store.do(self._own_part, release)
                if not await store.do(store.lacking, own.files.values()):
                    return self._unpack(own)
            log.error("the stored files of release %d are damaged, so the node goes back a step", release.number)
        except Refused as refusal:
            log.error("the stored release %d cannot be used: %s", release.number, refusal)
        return None
