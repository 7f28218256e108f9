import contextlib
import os
import pty
import signal
import subprocess
import sys
from pathlib import Path

import click
import pytest

import inferd
from inferd.cli import COMMANDS
from inferd.cli import inferd as group
from tests.support.docs import page

INFERD = [sys.executable, "-m", "inferd"]
MANY = ["infer", "colours.tflite", *["red.jpg"] * 2000]  # more lines than a pipe holds


def imported_by(*arguments):
    program = [sys.executable, "-X", "importtime", "-m", "inferd", *arguments]
    lines = subprocess.run(program, capture_output=True, text=True, check=True).stderr.splitlines()
    return {line.rpartition("|")[2].strip() for line in lines}


def test_help_loads_every_command_but_nothing_heavy():
    modules = imported_by("--help")
    assert "click" in modules and not {"numpy", "rich", "PIL", "ai_edge_litert"} & modules


def test_every_command_is_documented(cli):
    assert cli("--version").stdout == f"inferd {inferd.__version__}\n"
    for name in COMMANDS:
        assert f"`inferd {name}" in page("reference/commands.md")
        assert group.get_command(click.Context(group), name).help


def test_a_mistyped_command_gets_the_nearest_one(cli):
    assert "Did you mean `check`?" in cli("chekc", exit_code=2).stderr


@pytest.mark.parametrize(("typed", "offered"), [("inferd ins", "inspect"), ("inferd infer --task seg", "segment")])
def test_bash_completes_commands_and_values(typed, offered):
    script = f"""
        eval "$(_INFERD_COMPLETE=bash_source inferd)"
        COMP_WORDS=({typed}) COMP_CWORD={typed.count(" ")}
        _inferd_completion inferd
        echo "${{COMPREPLY[@]}}"
    """
    path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    assert subprocess.check_output(["bash", "-c", script], env=os.environ | {"PATH": path}).split() == [
        offered.encode()
    ]


@pytest.mark.parametrize(("end", "exit_code"), [("closed pipe", 1), ("ctrl-c", 130)])
def test_being_cut_short_prints_no_traceback(cli, end, exit_code):
    hear_ctrl_c = ["env", "--default-signal=INT"]  # a test run in the background inherits it ignored
    with subprocess.Popen([*hear_ctrl_c, *INFERD, *MANY], stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        assert process.stdout.readline().startswith(b'{"status":"ok"')
        if end == "ctrl-c":
            process.send_signal(signal.SIGINT)
            process.stdout.read()
        process.stdout.close()
        assert [line for line in process.stderr if not line.startswith(b"INFO: ")] == []  # the runtime's own
    assert process.returncode == exit_code


def test_a_terminal_gets_a_progress_bar_and_the_results_stay_clean(cli):
    ours, theirs = pty.openpty()
    with Path("results").open("wb") as results:
        process = subprocess.Popen(
            [*INFERD, *MANY[:5]], stdout=results, stderr=theirs, env=os.environ | {"TERM": "xterm"}
        )
    os.close(theirs)
    shown = b""
    with os.fdopen(ours, "rb", 0) as terminal, contextlib.suppress(OSError):  # how a pty says that it has ended
        while piece := terminal.read(4096):
            shown += piece
    assert process.wait() == 0 and b"3/3" in shown
    assert [line[:14] for line in Path("results").read_text().splitlines()] == ['{"status":"ok"'] * 3
