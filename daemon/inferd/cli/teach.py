"""`inferd teach`"""

import contextlib
import sys
from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from inferd.cli.model_choice import entry_of, model_options, print_entries
from inferd.cli.options import json_option
from inferd.cli.tables import print_json, print_table
from inferd.errors import InferenceError, SetupError, printable
from inferd.manifest.document import Manifest, with_keys
from inferd.manifest.files import named_files
from inferd.manifest.models import ModelSpec
from inferd.manifest.values import as_name
from inferd.protocol.chain import members
from inferd.protocol.replies import UNKNOWN
from inferd.util.boxes import area
from inferd.util.durable import write_durably
from inferd.util.progress import progress_bar

if TYPE_CHECKING:
    from inferd.evaluation.dataset import Dataset, Example
    from inferd.inputs import Array

_CONFUSED = 0.2  # of a class's files taken for one other class
_FEW_FILES = 5
_RIVAL = 0.5  # of the largest box's area


@click.command()
@model_options
@click.argument("dataset", type=click.Path(exists=True, path_type=Path))
@click.option("--out", required=True, type=click.Path(dir_okay=False, path_type=Path), help="The .tflite to write.")
@click.option("--closed", is_flag=True, help="Always answer with one of the classes, and never `unknown`.")
@json_option
def command(manifest: Manifest, name: str, dataset: Path, out: Path, closed: bool, as_json: bool) -> None:
    """Teach an embedding model new classes, from a folder of pictures for each.

    MODEL may also be a detector whose `then` ends in that model, which then sees each picture's largest find.

    Writes a head with the folders' names as its labels, and prints the manifest entries that serve it. Exits 1, after
    writing the head, if any file had to be left out.
    """
    import numpy as np

    from inferd.evaluation.class_layouts import read_class_folders
    from inferd.evaluation.evaluating import left_out
    from inferd.evaluation.head import head_file, reach_of, teach

    first, name = name, _last_of(manifest, name)
    head_name = manifest.models[name].head or as_name(click.format_filename(out.stem), "head")
    head_name += "-head" * (head_name == as_name(name, "model"))
    manifest = _embedder(manifest, name, out)
    files = read_class_folders(dataset, ("train",))
    if not closed and UNKNOWN in map(str.casefold, files.names()):
        raise SetupError(f"`{UNKNOWN}` is a head's own answer for a stranger. Rename that folder, or add `--closed`.")
    samples, embeddings = _embedded(manifest, first, files)
    counts, faults = Counter(sample.name for sample in samples), left_out(files.unreadable)
    if lacking := [label for label in files.names() if counts[label] < 2]:
        cause = f"each class needs two different usable files, and these have fewer: {', '.join(lacking)}. Add some."
        raise SetupError("\n".join(map(printable, [cause, *faults])))
    if len(labels := list(counts)) < 2 and closed:
        raise SetupError(f"{dataset} has only one class. Add a folder for another, or leave out `--closed`.")
    classes = np.array([labels.index(sample.name) for sample in samples])
    head, held_out = teach(embeddings, classes)
    reach, refused = reach_of(embeddings, classes)
    write_durably(out, head_file(head, labels, None if closed else reach), 0o644)

    taken = Counter((sample.name, labels[guess]) for sample, guess in zip(samples, held_out.argmax(1), strict=True))
    accuracy = sum(taken[label, label] for label in labels) / len(samples)
    warnings = _warnings(counts, taken)
    entries = {
        as_name(name, "model"): entry_of(manifest.models[name]) | {"head": head_name},
        head_name: entry_of(ModelSpec(file=str(out), task="classify")),
    }
    if as_json:
        by_class = {label: {"score": round(taken[label, label] / n, 6), "count": n} for label, n in counts.items()}
        summary = {"metric": "top1", "score": round(accuracy, 6), "count": len(samples), "classes": by_class}
        summary |= {} if closed else {"refused": round(float(refused.mean()), 6)}
        print_json(summary | {"models": entries, "warnings": warnings, "problems": list(map(printable, faults))})
    else:
        click.echo(printable(f"Wrote {out}: {len(labels)} classes from {len(samples)} files."))
        click.echo(f"Cross-validated accuracy: {accuracy:.3f}")
        click.echo("" if closed else f"Held-out files that it would refuse as `{UNKNOWN}`: {refused.mean():.1%}\n")
        rows = sorted((f"{taken[label, label] / count:.3f}", count, label) for label, count in counts.items())
        print_table(("right", "files", "class"), rows)
        click.echo()
        print_entries(entries)
    for line in (*files.notes, *warnings, *faults):
        click.echo(printable(line), err=True)
    if faults:
        sys.exit(1)


def _last_of(manifest: Manifest, name: str) -> str:
    """The model that a chain ends in. Where it branches, the one that has a `head` or is said to embed."""
    models = members(manifest.models, name)
    heads = {spec.head for spec in models.values()}
    ends = [each for each, spec in models.items() if not spec.then and each not in heads]
    ends = [each for each in ends if models[each].head or models[each].task == "embed"] or ends
    if len(ends) > 1:
        raise SetupError(f"the chain of {name} ends in {' and '.join(ends)}. Teach with one that has a single end.")
    return ends[0]


def _vectors(result: Mapping[str, Any]) -> list[tuple[float, list[float]]]:
    """Each embedding in a chain's result, with the area of its box, the largest first."""
    if "embedding" in result:
        return [(1.0, result["embedding"])]
    found = [
        (area(one["box"]), its[0][1]) for one in result.get("detections", ()) if (its := _vectors(one.get("then", {})))
    ]
    return sorted(found, key=lambda pair: -pair[0])


def _embedder(manifest: Manifest, name: str, out: Path) -> Manifest:
    """The manifest with its model ready to give embeddings."""
    from inferd.offline.models import described

    if out.suffix.lower() != ".tflite":
        raise click.BadParameter("a head is a .tflite file. Give it that ending.", param_hint="--out")
    if not out.parent.is_dir():
        raise click.BadParameter(f"{out.parent} is not a folder. Make it first.", param_hint="--out")
    head = manifest.models[name].head
    others = (Path(path).resolve() for key, path in named_files(manifest).items() if key[:2] != ("models", head))
    if out.resolve() in others:
        raise click.BadParameter(f"it would overwrite {out}, which is in use. Choose another.", param_hint="--out")
    manifest = with_keys(manifest, name, {"head": None})
    try:
        task = described(manifest, name).task
    except InferenceError as error:
        if "`task: embed`" not in str(error):
            raise
        task = "embed"
    if task != "embed":
        raise SetupError(
            f"{name} is served as `{task}`, and a head is taught on an `embed` model. Use a feature extractor: a "
            "classifier without its last layer. If this is one, add `--task embed`."
        )
    return with_keys(manifest, name, {"task": "embed"})


def _embedded(manifest: Manifest, name: str, files: "Dataset") -> tuple[list["Example"], "Array"]:
    """The usable files and their embeddings. A copy counts once, or it would be tested on itself."""
    import numpy as np

    from inferd.evaluation.evaluating import results

    first: dict[bytes, Example] = {}
    copies = 0
    answers = results(manifest, name, (sample.path for sample in files.samples), files.unreadable)
    with contextlib.closing(answers), progress_bar(len(files.samples), "Embedding", transient=True) as advance:
        for sample, (path, result) in zip(files.samples, answers, strict=True):
            advance()
            if result is None:
                continue
            found = _vectors(result)
            if not found or (found[1:] and found[1][0] > _RIVAL * found[0][0]):
                cause = "several things of a size" if found else "nothing to embed"
                files.unreadable[path] = f"{name} finds {cause} in it. Use a picture that shows one clearly."
                continue
            embedding = np.array(found[0][1], np.float32)
            if not np.isfinite(embedding).all():
                files.unreadable[path] = "its embedding is not finite."
            elif (same := first.setdefault(embedding.tobytes(), sample)).name != sample.name:
                files.unreadable[path] = files.unreadable[same.path] = "another class has the same file. Keep only one."
            elif same is not sample:
                copies += 1
    if copies:
        files.notes.append(f"Copies count once: {copies} left out.")
    kept = {vector: sample for vector, sample in first.items() if sample.path not in files.unreadable}
    return list(kept.values()), np.array([np.frombuffer(vector, np.float32) for vector in kept])


def _warnings(counts: Counter[str], taken: Counter[tuple[str, str]]) -> list[str]:
    warnings = [
        f"{label} is taken for {other} in {times} of {counts[label]} files. Add pictures that show how they differ."
        for (label, other), times in taken.most_common()
        if label != other and times >= max(_CONFUSED * counts[label], min(2, counts[label] / 2))
    ]
    if few := [label for label, count in counts.items() if count < _FEW_FILES]:
        warnings.append(f"These classes have under {_FEW_FILES} files, so the accuracy is rough: {', '.join(few)}.")
    return warnings
