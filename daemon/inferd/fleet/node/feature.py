"""A node's side of the release topics: it verifies the orders that come, and says how things stand."""

import asyncio
import time
from collections.abc import Callable
from functools import partial
from hashlib import sha256
from pathlib import Path

import msgspec
from msgspec.structs import replace

from inferd.core.feature import Feature
from inferd.core.host import Host
from inferd.errors import SetupError
from inferd.fleet.keys import Keyring, keyring, read_public
from inferd.fleet.node.commands import Commands
from inferd.fleet.node.held_inputs import HeldInputs
from inferd.fleet.node.ledger import Candidate, SeenOrder
from inferd.fleet.node.lifecycle import SHOWN, Phase
from inferd.fleet.node.updater import Updater
from inferd.fleet.release import RELEASE, claimed, order_topic, status_topic, unseal
from inferd.fleet.report import Report
from inferd.fleet.signing import Refused
from inferd.mqtt.connection import Connection, Message
from inferd.protocol.replies import timestamp
from inferd.util.futures import background

_PROGRESS_EVERY_S = 2.0
_RENEW_EVERY_S = 60.0  # the report's time and nonce


class Fleet(Feature):
    def __init__(self, host: Host, control: Connection) -> None:
        node = host.manifest.node
        self._host, self._control, self._loop = host, control, asyncio.get_running_loop()
        # Its own first, or a node that has a release of its own would start on its group's.
        self._targets = [f"node:{node.name}", *([f"group:{node.group}"] if node.group else [])]
        self._held = HeldInputs(host, self._tell_held)
        self._stop_holding: Callable[[], None] = lambda: None
        self._updater = Updater(host, control, self._held, self._publish_report)
        self._commands = Commands(host, control, self._read_keys)
        self._trusted: Keyring = {}
        self._manifest = host.manifest  # as it was when the keys were last read
        self._heard: dict[str, Message] = {}  # by target: the last order, to be judged again under other keys
        self._refusal: Report | None = None  # of a whole order; it stands until a newer one is taken
        self._sent: Report | None = None
        self._sent_at = 0.0
        self._task: asyncio.Task[None] | None = None
        self._renewal: asyncio.TimerHandle | None = None

    async def start(self) -> None:
        self._read_keys()
        await self._updater.restore()
        for target in self._targets:
            self._control.subscribe(order_topic(self._host.manifest.mqtt.prefix, target), partial(self._hear, target))
        self._commands.start()
        self._stop_holding = self._host.requests.sample(self._held.sample)
        self._host.watch(self._follow_reload)
        self._renewal = self._loop.call_later(_RENEW_EVERY_S, self._renew)
        self._task = background(self._updater.run(), "fleet")

    async def stop(self) -> None:
        for target in self._targets:
            self._control.unsubscribe(order_topic(self._host.manifest.mqtt.prefix, target))
        self._stop_holding()
        self._held.close()
        await self._commands.stop()
        if self._renewal is not None:
            self._renewal.cancel()
            self._renewal = None
            self._publish_report(anyway=True)
        if self._task is not None:
            self._task.cancel()
            await asyncio.wait([self._task])
        await self._updater.close()

    def _renew(self) -> None:
        self._renewal = self._loop.call_later(_RENEW_EVERY_S, self._renew)
        self._commands.renew_nonce()
        self._publish_report()

    def _tell_held(self) -> None:
        if self._sent is not None and self._sent.held != self._held.models():
            self._publish_report()

    def _follow_reload(self) -> None:
        self._held.forget_absent()
        if self._host.manifest is not self._manifest and self._renewal is not None:
            self._manifest = self._host.manifest
            self._read_keys()
            self._publish_report()

    def _read_keys(self) -> Keyring:
        """For each order and command, so a key file can be replaced under a running node. A bad one stops no other."""
        assert self._host.manifest.fleet is not None
        keys, problems = [], []
        for path in self._host.manifest.fleet.trusted_keys:
            try:
                keys.append(read_public(Path(path)))
            except SetupError as error:
                problems.append(str(error))
        before, self._trusted = self._trusted, keyring(*keys)
        self._host.report("trusted_keys", f"fleet: {' '.join(problems)}" if problems else None, degrades=False)
        if before.keys() != self._trusted.keys():
            self._refusal = None
            for target in self._targets:
                self._updater.disregard(target)
                if target in self._heard:
                    self._judge(target, self._heard[target])
        return self._trusted

    def _hear(self, target: str, message: Message) -> None:
        self._heard.pop(target, None)
        if not message.payload and not message.skipped_bytes:  # anyone could have cleared it, so that orders nothing
            if self._refusal is not None and self._refusal.wanted_target == target:
                self._refusal = None
            return self._publish_report()
        self._read_keys()
        self._heard[target] = message
        return self._judge(target, message)

    def _judge(self, target: str, message: Message) -> None:
        updater, payload = self._updater, message.payload
        try:
            if message.skipped_bytes:
                raise Refused(RELEASE.too_large)
            order, key = unseal(payload, self._trusted, target)
            mark = SeenOrder(target, key, order.rank, sha256(payload).hexdigest(), Candidate(target, order.release).id)
            ledger = updater.ledger.accepting(mark, self._trusted)
        except Refused as refusal:
            said = claimed(payload)
            number, revision = said.rank if said else (None, None)
            self._refusal = Report(
                state="refused", running=0, wanted=number, error=str(refusal), wanted_target=target, revision=revision
            )
        else:
            if ledger is not updater.ledger:
                self._refusal = None
            updater.follow(order, ledger.vouching(order, key))
            if updater.phase is Phase.IDLE and updater.choose():
                return None  # it reports as it starts; `active` now would be read as its answer to this order
        return self._publish_report()

    def _publish_report(self, anyway: bool = False) -> None:
        report, now, sent = self._report(), self._loop.time(), self._sent
        only_progress = sent and replace(report, fetched_percent=sent.fetched_percent, shadow=sent.shadow) == sent
        if only_progress and now - self._sent_at < _PROGRESS_EVERY_S and not anyway:
            return
        self._sent, self._sent_at = report, now
        manifest, payload = self._host.manifest, msgspec.json.encode(replace(report, time=timestamp(time.time())))
        self._control.retain(status_topic(manifest.mqtt.prefix, manifest.node.name), payload)
        keys = " and ".join(self._updater.ledger.lost_keys(self._trusted)) if report.state != "probation" else ""
        distrust = f"release {report.running} is running, but its key {keys} is no longer trusted. Deploy it again."
        self._host.report("release key", distrust if keys else None, degrades=False)
        called = "a release" if report.wanted is None else f"release {report.wanted}"
        how = "held up" if report.retrying else report.state.replace("_", " ")
        self._host.report("release", report.error and f"{called} {how}: {report.error}", degrades=False)

    def _report(self) -> Report:
        updater, ledger, fleet = self._updater, self._updater.ledger, self._host.manifest.fleet
        assert fleet is not None
        running, candidate = self._host.workload.release, updater.candidate
        running_target = ledger.good[0].target if ledger.good else None
        if updater.phase is not Phase.IDLE and candidate is not None:
            state = "refused" if updater.refusing else SHOWN[updater.phase]
            running_target = candidate.target if state == "probation" else running_target
            report = Report(
                state=state,
                running=running,
                wanted=candidate.release.number,
                error=updater.trouble,
                retrying=updater.trouble is not None,
                wanted_target=candidate.target,
                fetched_percent=updater.fetched_percent if state == "fetching" else None,
            )
        elif self._refusal is not None:
            report = replace(self._refusal, running=running)
        elif failure := ledger.standing_failure(self._trusted):
            verdict, error = failure.verdict, failure.error
            report = Report(
                state=verdict, running=running, wanted=failure.number, error=error, wanted_target=failure.target
            )
        else:
            report = Report(state="active", running=running, wanted=running, wanted_target=running_target)
        seen = {target: mark.rank for target in self._targets if (mark := ledger.newest(target, self._trusted))}
        if updater.trial is not None and report.wants(updater.trial[0].target, updater.trial[0].release.number):
            report = replace(report, shadow=updater.trial[1].figures(), shadow_wait_s=updater.trial[1].wait_s)
        report = replace(report, running_target=running_target, seen=seen, probation_s=fleet.probation_s)
        return replace(report, held=self._held.models(), nonce=self._commands.nonce)


def create(host: Host, control: Connection) -> Feature:
    return Fleet(host, control)
