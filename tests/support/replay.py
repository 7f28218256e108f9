"""Commands in this process, on a manifest that a test writes."""

import json

from click.testing import CliRunner

from inferd.cli import inferd


def run(*words, exit_code=0):
    """With `lines` for JSON on stdout, parted into `results` and `events`."""
    done = CliRunner().invoke(inferd, [*map(str, words)], catch_exceptions=False)
    assert done.exit_code == exit_code, done.output
    done.lines = [json.loads(line) for line in done.stdout.splitlines() if line.startswith('{"')]
    done.results = [line for line in done.lines if "event" not in line]
    done.events = [line for line in done.lines if "event" in line]
    done.of = lambda kind: [event for event in done.events if event["event"] == kind]
    return done


def manifest(folder, models, stream=None, **sections):
    """The stream is named `s`."""
    document = {"version": 1, "models": models} | ({"streams": {"s": stream}} if stream else {}) | sections
    (path := folder / "inferd.yaml").write_text(json.dumps(document, default=str))
    return path


def replayed(folder, models, sections=None, **stream):
    """Its model is the first."""
    return run("replay", manifest(folder, models, {"model": next(iter(models))} | stream, **sections or {}), "s")
