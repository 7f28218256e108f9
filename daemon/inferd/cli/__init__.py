"""The `inferd` command. Each subcommand is a module with a click command named `command`, imported only when used."""

import atexit
import gc
import importlib
import os
from typing import Any

import click

from inferd import __version__
from inferd.errors import InferenceError, SetupError
from inferd.manifest.problems import ManifestError
from inferd.util.spelling import suggestion

COMMANDS = {
    "demo": "inferd.cli.demo",
    "inspect": "inferd.cli.inspect",
    "infer": "inferd.cli.infer",
    "replay": "inferd.cli.replay",
    "eval": "inferd.cli.eval",
    "teach": "inferd.cli.teach",
    "quantize": "inferd.cli.quantize",
    "bench": "inferd.cli.bench",
    "check": "inferd.cli.check",
    "probe": "inferd.cli.probe",
    "run": "inferd.cli.run",
    "send": "inferd.cli.send",
    "status": "inferd.cli.status",
    "fleet": "inferd.cli.fleet",
    "exporter": "inferd.cli.exporter",
}


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            if ctx.resilient_parsing:
                return None
            ctx.fail(f"No such command {cmd_name!r}. {suggestion(cmd_name, COMMANDS)}")
        command: click.Command = importlib.import_module(COMMANDS[cmd_name]).command
        command.name = cmd_name
        return command

    def invoke(self, ctx: click.Context) -> Any:
        """Expected failures end in a sentence and an exit code. Click itself does that for a closed pipe."""
        try:
            return super().invoke(ctx)
        except ManifestError as error:
            click.echo(error, err=True)
            ctx.exit(2)
        except (SetupError, InferenceError) as error:
            raise click.ClickException(str(error)) from None
        except BrokenPipeError:
            raise
        except OSError as error:
            cause = f"{error.filename}: {error.strerror}" if error.filename else str(error)
            raise click.ClickException(cause) from None
        except KeyboardInterrupt:
            ctx.exit(130)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.version_option(__version__, message="inferd %(version)s")
def inferd() -> None:
    """Serve TFLite models on an MQTT bus. `inferd demo` shows the whole path."""


def main() -> None:
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "4")  # or numpy's threads spin for a while after its import
    atexit.register(gc.freeze)  # or Python walks every module for garbage, several times, as it ends
    inferd(prog_name="inferd")
