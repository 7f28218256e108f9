"""The `evaluation` gate of `inferd fleet deploy`: a model is scored beside the running release's, before signing."""

import asyncio
import tempfile
import threading
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec
from msgspec.structs import replace

from inferd.errors import InferenceError, SetupError, printable
from inferd.fleet.content import unpack
from inferd.fleet.operator.changes import ReleaseWithSites
from inferd.fleet.operator.review import ReleaseReader
from inferd.fleet.release import Release
from inferd.fleet.signing import Refused
from inferd.fleet.transfer import FetchError
from inferd.manifest.document import Manifest, SiteSpec
from inferd.manifest.files import named_files
from inferd.manifest.models import EvaluationSpec, ModelSpec
from inferd.manifest.sites import for_site
from inferd.protocol.chain import members
from inferd.util.progress import progress_bar

if TYPE_CHECKING:
    from inferd.evaluation.scoring import Score

_MOST_CLASSES = 10


class EvaluationGate:
    """What many sites or targets share is scored once."""

    def __init__(self, manifest: Manifest) -> None:
        self._manifest = manifest
        self._scores: dict[bytes, Score] = {}
        self._passed: set[bytes] = set()

    async def __call__(
        self, node: str | None, running: ReleaseWithSites | None, reader: ReleaseReader, note: Callable[[str], None]
    ) -> None:
        with tempfile.TemporaryDirectory(prefix="inferd-") as folder:
            for site, new, name, wanted in self._to_score(node, running):
                release = running and running.at(site)
                old = release and self._served_by(release, name, Path(folder))
                case = msgspec.json.encode([_identity(new, name), old and _identity(old, name), wanted])
                if case in self._passed:
                    continue
                called = f"{name} at {site}" if site and not node else name
                score, before = await self._new_score(new, name, wanted, called), None
                against = "No running release has it, so there is nothing to compare."
                if release and old:
                    try:
                        before = await self._old_score(old, name, wanted, release, reader)
                        against = f"Release {release.number} has {before.score:.3f}."
                    except (SetupError, InferenceError) as error:
                        against = f"Warning: that of release {release.number} cannot be scored: {error}"
                    except FetchError as error:
                        against = f"That of release {release.number} cannot be scored, since {error}"
                        if wanted.max_drop < 1:
                            fix = "To go on without the comparison, set `max_drop: 1`."
                            raise SetupError(f"nothing was published. Model {called}: {against} {fix}") from None
                said = (
                    f"Model {called} has {score.metric} {score.score:.3f} on {len(score.marks)} {score.unit}. {against}"
                )
                _judge(score, before if before and before.metric == score.metric else None, wanted, said)
                note(said)
                self._passed.add(case)

    def _to_score(
        self, node: str | None, running: ReleaseWithSites | None
    ) -> Iterator[tuple[str | None, Manifest, str, EvaluationSpec]]:
        sites = self._manifest.nodes
        for site in [node] if node else [None, *sorted({*sites, *(running.sites if running else ())})]:
            served = for_site(self._manifest, sites.get(site or "", SiteSpec()))
            yield from (
                (site, served, name, spec.evaluation) for name, spec in served.models.items() if spec.evaluation
            )

    def _served_by(self, release: Release, name: str, folder: Path) -> Manifest | None:
        """Its files are still to be fetched into `folder`. None if it has no such model that this inferd reads."""
        try:
            models = unpack(replace(release, streams=None), lambda file: folder / file.sha256).models
        except Refused:
            return None
        return replace(self._manifest, models=dict(models), nodes={}) if name in models else None

    async def _new_score(self, manifest: Manifest, name: str, wanted: EvaluationSpec, called: str) -> "Score":
        try:
            score = await self._score(manifest, name, wanted)
        except (SetupError, InferenceError) as error:
            raise SetupError(f"nothing was published. Model {called} cannot be scored: {error}") from None
        if score.faults:
            lines = [f"nothing was published. Model {called} cannot be scored on all of its data set:", *score.faults]
            raise SetupError("\n  ".join(map(printable, lines)))
        return score

    async def _old_score(
        self, manifest: Manifest, name: str, wanted: EvaluationSpec, release: Release, reader: ReleaseReader
    ) -> "Score":
        names = {file.sha256: called for called, file in release.files.items()}
        for path in (
            Path(each) for spec in members(manifest.models, name).values() for each in named_files(spec).values()
        ):
            if not path.exists():
                path.write_bytes(await reader.read(release, names[path.name]))
        return await self._score(manifest, name, wanted)

    async def _score(self, manifest: Manifest, name: str, wanted: EvaluationSpec) -> "Score":
        """In a thread, so that the connection to the broker stays alive."""
        key, interrupted = msgspec.json.encode([_identity(manifest, name), wanted.dataset]), threading.Event()
        if key not in self._scores:
            try:
                self._scores[key] = await asyncio.to_thread(_evaluate, manifest, name, wanted, interrupted)
            finally:
                interrupted.set()
        return self._scores[key]


def _evaluate(manifest: Manifest, name: str, wanted: EvaluationSpec, interrupted: threading.Event) -> "Score":
    from inferd.evaluation.evaluating import Evaluation

    evaluation = Evaluation(manifest, name, Path(wanted.dataset))
    with progress_bar(len(evaluation.samples), f"Scoring {name}", transient=True) as advance:

        def step() -> None:
            if interrupted.is_set():
                raise SetupError("interrupted.")
            advance()

        found = evaluation.run({}, evaluation.samples, step)
    return evaluation.whole_score(found)


def _judge(score: "Score", before: "Score | None", wanted: EvaluationSpec, said: str) -> None:
    from inferd.evaluation.scoring import ROUNDING

    drop = 0.0 if before is None else before.score - score.score
    if before is not None and score.is_error:
        drop = (score.score - before.score) / max(before.score, ROUNDING)
    if drop > wanted.max_drop + ROUNDING:
        change = f"a rise of {drop:.1%}" if score.is_error else f"a drop of {drop:.3f}"
        why = f"That is {change}, past `max_drop` {wanted.max_drop:g}."
    elif key := score.shortfall(wanted):
        why = f"It is {'over' if score.is_error else 'under'} `{key}` {getattr(wanted, key):g}."
    else:
        return
    if before is not None and (worse := score.worse_than(before)):
        rows = [f"{name}: {before.classes[name].score:.2f} -> {score.classes[name].score:.2f}" for name in worse]
        heading = "These classes got worse:"
    else:
        heading, rows = "Its worst classes:", [f"{name}: {each.score:.2f}" for name, each in score.classes.items()]
    more = [f"and {len(rows) - _MOST_CLASSES} more, which `inferd eval` lists"] * (len(rows) > _MOST_CLASSES)
    lines = [f"nothing was published. {said} {why} {heading if rows else ''}", *rows[:_MOST_CLASSES], *more]
    raise SetupError("\n  ".join(map(printable, lines)))


def _identity(manifest: Manifest, name: str) -> list[ModelSpec]:
    """What decides a score. Sites often differ in a threshold alone, which does not."""
    unscored = {"threshold": None, "evaluation": None, "shadow": None, "collect": None, "checks": ()}
    return [replace(spec, **unscored) for spec in members(manifest.models, name).values()]
