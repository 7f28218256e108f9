"""Options that the commands for a fleet share."""

import functools
from collections.abc import Callable
from typing import Any

import click

from inferd.cli.options import FILE
from inferd.fleet.operator.roster import read_names
from inferd.manifest.values import NAME

Command = Callable[..., None]


def parsed_by(
    parse: Callable[[Any], object], absent: object = None
) -> Callable[[click.Context, click.Parameter, Any], object]:
    """A callback for an option, which makes a `ValueError` a wrong call. A repeated value counts once."""

    def callback(context: click.Context, parameter: click.Parameter, value: Any) -> object:
        try:
            if parameter.multiple:
                return [*dict.fromkeys(map(parse, value))]
            return absent if value is None else parse(value)
        except ValueError as error:
            raise click.BadParameter(str(error)) from None

    return callback


def name(text: str) -> str:
    if not NAME.fullmatch(text):
        raise ValueError("a name has up to 64 letters, digits, '_', '.' and '-', and starts with a letter or digit.")
    return text


def seconds(text: str) -> float:
    if not 0 < float(text) < 10**9:
        raise ValueError("give a number of seconds above 0.")
    return float(text)


node_argument = click.argument("node", callback=parsed_by(name))
key_option = click.option("--key", type=FILE, required=True, help="The private key to sign with.")
nodes_option = click.option(
    "--nodes",
    "named",
    type=FILE,
    callback=parsed_by(read_names, absent=()),
    help="A file of node names, for brokers that give wildcards no retained messages.",
)


def target_options(command: Command) -> Command:
    """The command gets `--group` and `--node` as one argument, `targets`."""
    repeated: dict[str, Any] = {"metavar": "NAME", "multiple": True, "callback": parsed_by(name)}

    @click.option("--group", help="The nodes of this group.", **repeated)
    @click.option("--node", help="One node, whatever its group runs. It may be repeated.", **repeated)
    @functools.wraps(command)
    def with_targets(*arguments: Any, group: list[str], node: list[str], **options: Any) -> None:
        if group and node:
            raise click.UsageError("Give --group or --node, not both.")
        if len(group) > 1:
            raise click.UsageError("Give one --group at a time.")
        command(*arguments, targets=[f"{'group' if group else 'node'}:{each}" for each in group or node], **options)

    return with_targets
