"""`inferd eval --find`: the entry under which a model scores best."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from inferd.errors import InferenceError, SetupError
from inferd.evaluation.dataset import Example
from inferd.evaluation.evaluating import Evaluation
from inferd.evaluation.recipe_search import Keys, candidates, race
from inferd.evaluation.scoring import Findings, Score, compare
from inferd.manifest.document import Manifest, with_keys
from inferd.manifest.models import Normalize
from inferd.util.progress import progress_bar

_ANY_RANGE: Keys = {"normalize": Normalize(std=255)}
_AS_IT_IS: Keys = {"optimize": False}  # a rewrite gives the same answers, and trying one for each candidate is slow
_PROBES = 8


def find_entry(manifest: Manifest, name: str, dataset: Path, column: str | None) -> tuple[Keys, Score]:
    """The keys to add to the model's entry, and its score with them."""
    searches = [_Search(manifest, name, dataset, column, keys) for keys in _loadable(manifest, name, dataset, column)]
    return max((search.best() for search in searches), key=lambda found: found[1].score)


def _loadable(manifest: Manifest, name: str, dataset: Path, column: str | None) -> Iterator[Keys]:
    """The least that makes the model load: a range, or each decoder that fits where the file leaves a choice."""
    from inferd.tasks.decoders import DECODERS

    def fault(keys: Keys) -> InferenceError | None:
        try:
            Evaluation(with_keys(manifest, name, keys), name, dataset, column)
        except InferenceError as error:
            return error
        return None

    if (error := fault({})) is None or (error := fault(_ANY_RANGE)) is None:
        yield {} if fault({}) is None else _ANY_RANGE
        return
    undecided = manifest.models[name].decoder is None and "`decoder" in str(error)
    fitting = [keys for each in DECODERS if undecided and not fault(keys := _ANY_RANGE | {"decoder": each})]
    if not fitting:
        raise error
    yield from fitting


class _Search:
    def __init__(self, manifest: Manifest, name: str, dataset: Path, column: str | None, loading: Keys) -> None:
        self._evaluation = Evaluation(with_keys(manifest, name, loading), name, dataset, column)
        self._spec = spec = manifest.models[name]
        if self._evaluation.takes != "picture":
            raise SetupError(f"`--find` tries ways to prepare a picture, and {name} takes none. Leave it out.")
        # The first candidate is the entry as it stands.
        base = loading | {"normalize": spec.normalize}
        self._field = [base | keys for keys in candidates()]
        self._found: list[dict[Path, Findings]] = [{} for _ in self._field]
        self._failure: InferenceError | None = None

    def best(self) -> tuple[Keys, Score]:
        with progress_bar(None, "Trying ranges, channel orders and fits", transient=True) as self._advance:
            finalists = race(self._field, self._evaluation.samples, self._score)
            if not finalists:
                if self._failure and not self._evaluation.refused:
                    raise self._failure
                self._evaluation.whole_score({})  # which says why nothing could be scored
            place = finalists[0][0]
            keys = self._fewest(self._field[place], self._found[place])
            found = self._evaluation.run(keys, self._evaluation.samples, self._advance)
        score = self._evaluation.whole_score(found)
        logits = any(not 0 <= best[0][1] <= 1 for best in found.values() if best)
        if self._evaluation.task == "classify" and logits and not self._spec.head:
            keys["activation"] = "softmax"
        if len(finalists) > 1 and not compare(finalists[0][1], finalists[1][1]).significant:
            differing = [
                key for key, value in self._field[finalists[1][0]].items() if self._field[place].get(key) != value
            ]
            score.notes.append(
                f"With another `{'` and `'.join(differing or ['resize'])}` it scored {finalists[1][1].score:.3f}, "
                "which is within chance of this. More files would settle it."
            )
        return keys, score

    def _score(self, place: int, samples: Sequence[Example]) -> Score | None:
        found = self._found[place]
        try:
            fresh = [sample for sample in samples if sample.path not in found]
            found |= self._evaluation.run(self._field[place] | _AS_IT_IS, fresh, self._advance)
        except InferenceError as error:
            self._failure = error
            return None
        score = self._evaluation.score(found)
        return score if score.marks and found not in self._found[:place] else None

    def _fewest(self, keys: Keys, found: dict[Path, Findings]) -> Keys:
        """`keys`, with the entry's own value back wherever that changes no answer."""
        probes = [sample for sample in self._evaluation.samples if found.get(sample.path)]
        probes = probes[:: max(len(probes) // _PROBES, 1)]
        expected = {sample.path: found[sample.path] for sample in probes}
        for key in ("normalize", "channels", "resize"):
            fewer = keys | {key: getattr(self._spec, key)}
            try:
                if fewer == keys or self._evaluation.run(fewer | _AS_IT_IS, probes, self._advance) == expected:
                    keys = fewer
            except InferenceError:
                continue
        return keys
