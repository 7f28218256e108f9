"""`inferd eval`"""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from inferd.cli.model_choice import entry_of, model_options, print_entries, second_model
from inferd.cli.options import json_option
from inferd.cli.tables import print_json, print_table
from inferd.errors import InferenceError, printable
from inferd.evaluation.class_names import short_label
from inferd.manifest.document import Manifest, with_keys

if TYPE_CHECKING:
    from inferd.evaluation.scoring import Difference, Score

_ROWS = 10


@click.command()
@model_options
@click.argument("dataset", type=click.Path(exists=True, path_type=Path))
@click.option("--against", metavar="MODEL", help="Score this model too, and say whether the two really differ.")
@click.option("--find", is_flag=True, help="Try the usual ranges, channel orders and fits, and print the best entry.")
@click.option("--column", metavar="NAME", help="The CSV's column of answers, by its heading or its position from 1.")
@json_option
def command(
    manifest: Manifest, name: str, dataset: Path, against: str | None, find: bool, column: str | None, as_json: bool
) -> None:
    """Score a model on labelled files, as a node would serve them.

    \b
    DATASET is one of these:
      top-1  a folder for each class, or a CSV of files and their classes
      mAP50  images/ with YOLO labels/, an Ultralytics data.yaml, a COCO .json, or Pascal VOC or CVAT XML
      AUC    the folders normal/ and anomalous/
      any    a CSV of readings, each with its class or, for a regressor's error, its number

    Exits 1, after printing the score, if any file or class had to be left out.
    """
    from inferd.evaluation.evaluating import evaluate
    from inferd.evaluation.finding import find_entry
    from inferd.evaluation.scoring import compare

    rival = second_model(manifest, against, "--against") if against else None
    manifest = _with_task(manifest, name, dataset)
    entry = other = difference = None
    if find:
        keys, score = find_entry(manifest, name, dataset, column)
        entry = entry_of(with_keys(manifest, name, keys).models[name])
    else:
        score = evaluate(manifest, name, dataset, column)
    if rival:
        other = evaluate(_with_task(*rival, dataset), rival[1], dataset, column)
        difference = compare(score, other)
    if as_json:
        summary = _summary(score) | ({"entry": entry} if entry else {})
        if other and difference:
            summary |= {"against": _summary(other), "difference": round(difference.gain, 6)}
            summary |= {"p_value": round(difference.chance, 4), "significant": difference.significant}
        print_json(summary)
    else:
        _show(name, score)
        if rival and other and difference:
            _show_comparison(name, score, rival[1], other, difference)
        if entry:
            click.echo("\nThe entry that scored best:\n")
            print_entries({name: entry})
    scores = [score, other] if other else [score]
    for line in dict.fromkeys(line for each in scores for line in (*each.notes, *each.faults)):
        click.echo(printable(line), err=True)
    if any(each.faults for each in scores):
        click.echo("Mend these before you rely on the score.", err=True)
        sys.exit(1)


def _with_task(manifest: Manifest, name: str, dataset: Path) -> Manifest:
    """Where neither the entry nor the file settles on a task that can be scored, the data set's layout does."""
    from inferd.evaluation.box_layouts import has_boxes
    from inferd.evaluation.class_layouts import has_conditions
    from inferd.offline.models import described

    spec, proposed = manifest.models[name], None
    try:
        if spec.task or spec.head or (info := described(manifest, name)).task != "tensors":
            return manifest
        proposed = info.advice.get("task")
    except InferenceError as error:
        if "`task" not in str(error) and "`normalize" not in str(error):
            return manifest  # a task is not what it lacks
    task = proposed or ("detect" if has_boxes(dataset) else "anomaly" if has_conditions(dataset) else "classify")
    click.echo(printable(f"{name} is taken as `task: {task}`, to suit the data set."), err=True)
    return with_keys(manifest, name, {"task": task})


def _summary(score: "Score") -> dict[str, Any]:
    return {
        "metric": score.metric,
        "score": round(score.score, 6),
        "count": len(score.marks),
        "classes": {
            name: {"score": round(each.score, 6), "count": each.samples} for name, each in score.classes.items()
        },
        **({} if score.threshold is None else {"threshold": score.threshold}),
        "worst_files": [
            {"file": click.format_filename(path), "mistake": why}
            for path, why in list(score.worst_files.items())[:_ROWS]
        ],
        "problems": list(map(printable, score.faults)),
    }


def _headline(name: str, score: "Score") -> str:
    return printable(f"{name}: {score}")


def _show(name: str, score: "Score") -> None:
    click.echo(_headline(name, score))
    if score.threshold is not None:
        caught, false = score.classes["anomalous"].score, 1 - score.classes["normal"].score
        click.echo(f"`threshold: {score.threshold}` catches {caught:.0%} of anomalies, with {false:.0%} false alarms.")
    elif worst := [(label, each) for label, each in score.classes.items() if each.score < 1][:_ROWS]:
        click.echo()
        if score.metric == "map50":
            print_table(("ap", "boxes", "worst classes"), [(f"{c.score:.3f}", c.samples, label) for label, c in worst])
        else:
            rows = [
                (f"{c.score:.3f}", c.samples, short_label(label), short_label(c.mistaken_for or ""))
                for label, c in worst
            ]
            print_table(("right", "files", "worst classes", "taken for"), rows)
    if score.worst_files:
        click.echo()
        print_table((f"worst {score.unit}", "mistake"), list(score.worst_files.items())[:_ROWS])


def _show_comparison(name: str, score: "Score", other_name: str, other: "Score", difference: "Difference") -> None:
    click.echo(f"\nAgainst {_headline(other_name, other)}")
    size, chance = abs(difference.gain), f"p = {difference.chance:.2g}"
    if difference.significant:
        is_better = (difference.gain > 0) != score.is_error
        verdict = f"{name} is {'better' if is_better else 'worse'} by {size:.3f}, which is more than chance"
    else:
        verdict = f"The difference of {size:.3f} could be chance"
    click.echo(printable(f"{verdict} ({chance})."))
    if worse := score.worse_than(other)[:_ROWS]:
        click.echo()
        rows = [(f"{score.classes[label].score:.3f}", f"{other.classes[label].score:.3f}", label) for label in worse]
        print_table(("score", "against", "classes that are worse"), rows)
