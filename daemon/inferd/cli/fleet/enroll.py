"""`inferd fleet enroll` and `inferd fleet retire`"""

import asyncio
import secrets
import tempfile
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import click
import yaml

from inferd.cli.options import FILE, broker_options
from inferd.cli.target_options import name, node_argument, parsed_by
from inferd.errors import SetupError
from inferd.fleet.keys import read_public
from inferd.fleet.operator.logins import ACL, PASSWORDS, BrokerFiles, acl_lines, password_line
from inferd.fleet.operator.retiring import clear_node
from inferd.integrations.entities import NodeDevice
from inferd.manifest.addresses import split_url
from inferd.manifest.loader import load_manifest
from inferd.manifest.local import MqttSpec
from inferd.manifest.problems import ManifestError
from inferd.util.durable import write_durably

_MANIFEST, _CLOUD_INIT, _SECRET = "inferd.yaml", "cloud-init.yaml", ".password"
_FOLDER = click.Path(file_okay=False, path_type=Path)


def _source(text: str) -> tuple[str, str]:
    source, _, url = text.partition("=")
    if not url or not url.isprintable():
        raise ValueError("write NAME=URL, as in front=rtsp://camera/live.")
    return name(source), url


@click.command()
@node_argument
@click.option("--trust", type=FILE, multiple=True, required=True, help="A public key whose releases the node takes.")
@click.option("--group", metavar="NAME", callback=parsed_by(name), help="The group whose releases it follows.")
@click.option("--pool", "pools", metavar="NAME", multiple=True, callback=parsed_by(name), help="A pool that it joins.")
@click.option(
    "--source", "sources", metavar="NAME=URL", multiple=True, callback=parsed_by(_source), help="A camera or sensor."
)
@click.option("--home-assistant", is_flag=True, help="Announce it to Home Assistant.")
@click.option("--out", metavar="DIR", type=_FOLDER, default=".", help="The fleet's folder.  [default: this one]")
@broker_options
def enroll(
    node: str,
    trust: tuple[Path, ...],
    group: str | None,
    pools: list[str],
    sources: list[tuple[str, str]],
    home_assistant: bool,
    out: Path,
    mqtt: MqttSpec,
) -> None:
    """Write all that a new node needs.

    DIR/NODE/ is its /etc/inferd, with a cloud-init.yaml that installs the same. Its login is added to DIR/passwords
    and DIR/inferd.acl, for Mosquitto. It gets the broker's address, prefix and authority from --broker or --config,
    and none of your own login.
    """
    folder, broker, password = out / node, BrokerFiles(out), secrets.token_urlsafe(24)
    if folder.exists() or broker.has_password(node):
        raise SetupError(
            f"{folder} exists, or {out / PASSWORDS} has the user {node}. Choose another name, or retire it."
        )
    if len(dict(sources)) < len(sources):
        raise click.BadParameter("two sources have one name.", param_hint="--source")
    files = {f"mqtt{_SECRET}": f"{password}\n"}
    document = {
        "version": 1,
        "node": _given(name=node, group=group, pools=pools),
        "mqtt": _mqtt_section(mqtt, node, files),
        "fleet": {"trusted_keys": [_add_key(path, files) for path in trust]},
        "sources": {source: _source_entry(source, url, files) for source, url in sources},
        "home_assistant": _given(discovery=home_assistant),
    }
    files[_MANIFEST] = yaml.safe_dump(_given(**document), sort_keys=False)
    out.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=out, prefix=".") as scratch:  # so that the folder appears whole, or not at all
        (draft := Path(scratch) / node).mkdir()
        for file, text in (files | {_CLOUD_INIT: _cloud_init(files)}).items():
            write_durably(draft / file, text.encode(), 0o600 if file.endswith((_SECRET, _CLOUD_INIT)) else 0o644)
        try:
            manifest = load_manifest(draft / _MANIFEST)
        except ManifestError as error:
            raise click.UsageError(str(error).replace(f"{draft}/", "")) from None
        broker.remove(node)
        broker.add(password_line(node, password), [*acl_lines(manifest, NodeDevice(mqtt.prefix, node).topic)])
        broker.save()
        draft.rename(folder)
    click.echo(f"Wrote {folder}/, for the node's /etc/inferd. It is also in {folder / _CLOUD_INIT}.")
    click.echo(f"Added {node} to {out / PASSWORDS} and {out / ACL}. Give them to the broker, and reload it.")


def _given(**values: Any) -> dict[str, Any]:
    return {key: value for key, value in values.items() if value}


def _mqtt_section(mqtt: MqttSpec, node: str, files: dict[str, str]) -> dict[str, Any]:
    scheme, _, rest = mqtt.url.partition("://")
    if "@" in rest:
        rest = rest.rpartition("@")[2]
    tls: dict[str, str] | None = None if mqtt.tls is None else {}
    if mqtt.tls is not None and mqtt.tls.ca_file:
        files["ca.pem"], tls = Path(mqtt.tls.ca_file).read_text(encoding="utf-8-sig"), {"ca_file": "ca.pem"}
    section = _given(url=f"{scheme}://{rest}", prefix=mqtt.prefix != MqttSpec().prefix and mqtt.prefix)
    section |= {"username": node, "password_file": f"mqtt{_SECRET}"}
    return section if tls is None else section | {"tls": tls}


def _add_key(path: Path, files: dict[str, str]) -> str:
    read_public(path)
    called = f"{path.stem}.pub" if f"{path.stem}.pub" not in files else f"{path.stem}-{len(files)}.pub"
    files[called] = path.read_text(encoding="utf-8-sig")
    return called


def _source_entry(source: str, url: str, files: dict[str, str]) -> dict[str, str]:
    """A password goes in a file of its own, since anyone on the node may read the manifest."""
    if (parts := split_url(url) if "://" in url else None) is None or not parts.password:
        return {"url": url}
    files[file := f"source-{source}{_SECRET}"] = f"{unquote(parts.password)}\n"
    return {"url": url.replace(f":{parts.password}@", "@", 1), "password_file": file}


def _cloud_init(files: dict[str, str]) -> str:
    """`defer` waits until the package, and so its user, is there."""
    written = [
        {"path": f"/etc/inferd/{file}", "content": text, "defer": True}
        | ({"owner": "inferd:inferd", "permissions": "0600"} if file.endswith(_SECRET) else {"permissions": "0644"})
        for file, text in files.items()
    ]
    document = {"write_files": written, "runcmd": [["systemctl", "restart", "inferd"]]}
    return f"#cloud-config\n{yaml.safe_dump(document, sort_keys=False)}"


@click.command()
@node_argument
@click.option(
    "--out", metavar="DIR", type=_FOLDER, help="Also take its login out of the files that `enroll` wrote here."
)
@broker_options
def retire(node: str, out: Path | None, mqtt: MqttSpec) -> None:
    """Clear a node that has been turned off from the broker: its retained topics, and its device in Home Assistant."""
    cleared = asyncio.run(clear_node(mqtt, node, NodeDevice(mqtt.prefix, node).topic))
    if cleared:
        click.echo(f"Cleared {cleared} retained topic{'s' * (cleared != 1)} of {node}.")
    if out is not None and (broker := BrokerFiles(out)).remove(node):
        broker.save()
        click.echo(f"Took {node} out of {out / PASSWORDS} and {out / ACL}. Give them to the broker, and reload it.")
    elif not cleared:
        raise SetupError(f"the broker has nothing of {node}. Check its name and the prefix.")
    else:
        click.echo("If it has a login at the broker, that is still good. Remove it there.")
