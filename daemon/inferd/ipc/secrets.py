"""The files of a node that no child process may read, even where they lie among its libraries."""

import os

from inferd.manifest.document import Manifest


def secrets_of(manifest: Manifest) -> tuple[str, ...]:
    tls = manifest.mqtt.tls
    paths = [os.environ.get("CREDENTIALS_DIRECTORY"), manifest.node.state_dir, manifest.mqtt.password_file]
    paths += [tls.key_file or tls.cert_file if tls else None, manifest.http.token_file if manifest.http else None]
    paths += [file for sink in manifest.sinks.values() for file in (sink.password_file, sink.token_file)]
    return tuple(filter(None, [*paths, *(source.password_file for source in manifest.sources.values())]))
