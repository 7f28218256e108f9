"""All that is looked at before a campaign publishes anything: what changes, and whatever would stop the rollout."""

from collections.abc import Callable
from contextlib import aclosing

from inferd.fleet.content import Contents, file_url
from inferd.fleet.https import from_https
from inferd.fleet.keys import Keyring
from inferd.fleet.operator import planning
from inferd.fleet.operator.broker_store import BrokerStore
from inferd.fleet.operator.changes import ReleaseWithSites
from inferd.fleet.operator.gates import Evaluations
from inferd.fleet.operator.history import PastRelease, history_topic, read_history
from inferd.fleet.operator.planning import TargetState
from inferd.fleet.operator.roster import Member
from inferd.fleet.release import File, Order, Release, is_node, unseal
from inferd.fleet.signing import Refused
from inferd.fleet.sites import read_sites, sites_file
from inferd.fleet.transfer import FetchError
from inferd.manifest.local import MqttSpec
from inferd.manifest.values import NAME


class ReleaseReader:
    """Finds signed releases, and reads their files: from this machine if it has them, else from where nodes would."""

    def __init__(self, store: BrokerStore, mqtt: MqttSpec, trusted: Keyring, at_hand: Contents) -> None:
        self._store, self._mqtt, self._trusted, self._at_hand = store, mqtt, trusted, at_hand

    async def read(self, release: Release, name: str) -> bytes:
        """Raises `FetchError`."""
        file = release.files[name]
        if (data := self._at_hand.get(file.sha256)) is None:
            data = await (
                self._from_url(release.files_url, name, file) if release.files_url else self._store.read(file)
            )
        if data is None:
            raise FetchError(f"the broker does not give {name}. It has lost it, or its ACL keeps you from the files.")
        return data

    async def _from_url(self, files_url: str, name: str, file: File) -> bytes:
        async with aclosing(
            from_https(file_url(files_url, file), self._mqtt, name, file, 0, lambda *_: None)
        ) as chunks:
            return b"".join([chunk async for chunk in chunks])

    async def opened(self, release: Release, note: Callable[[str], None]) -> ReleaseWithSites:
        if (file := sites_file(release)) is None:
            return ReleaseWithSites(release)
        try:
            name = next(name for name, each in release.files.items() if each == file)
            return ReleaseWithSites(release, read_sites(await self.read(release, name)))
        except (FetchError, Refused) as error:
            note(f"The sites' own values of a release cannot be read here, so they are not compared: {error}")
            return ReleaseWithSites(release)

    async def group_order(self, member: Member) -> Order | None:
        """Verified."""
        group = member.info.get("group")
        if not (isinstance(group, str) and NAME.fullmatch(group) and await self._store.look_up(f"group:{group}")):
            return None
        try:
            return unseal(self._store.orders[f"group:{group}"], self._trusted, f"group:{group}")[0]
        except Refused:
            return None

    async def history(self, target: str) -> list[PastRelease]:
        """Verified."""
        (payload,) = await self._store.retained([history_topic(self._mqtt.prefix, target)])
        try:
            return read_history(payload, target, self._trusted)
        except Refused:
            return []

    async def last_good(self, state: TargetState) -> Release | None:
        """What the target's nodes run, as far as it is a release. A node without one of its own runs its group's."""
        if (release := planning.last_good(state)) is not None or not is_node(state.target):
            return release
        order = await self.group_order(state.members[0])
        running = state.members[0].report
        releases = (order.release, *order.earlier) if order else ()
        return next((each for each in releases if order and running and running.holds(order.target, each.number)), None)


async def past_evaluations(reader: ReleaseReader, state: TargetState, release: Release) -> Evaluations:
    """Those that a release was deployed with, as far as the history of its target remembers."""
    past = [*state.past]
    if is_node(state.target) and (order := await reader.group_order(state.members[0])):
        past += await reader.history(order.target)
    return next((each.evaluations for each in past if each.content == release.content and each.evaluations), {})


def following(state: TargetState) -> list[Member]:
    """The nodes that an order for this target would move."""
    return [each for each in state.members if is_node(state.target) or not (each.report and each.report.overridden)]
