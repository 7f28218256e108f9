"""How far a capture process is confined."""

import os
import re
import shutil
from pathlib import Path

from inferd.ipc.confinement import Confinement, listed_in, without_secrets
from inferd.manifest.streams import SourceSpec, source_kind

_NETWORK = (
    *("/etc/hosts", "/etc/resolv.conf", "/etc/nsswitch.conf", "/etc/host.conf", "/etc/gai.conf", "/etc/services"),
    *("/etc/ssl/certs", "/etc/ssl/cert.pem", "/etc/ssl/openssl.cnf", "/etc/pki/tls/certs", "/etc/pki/ca-trust"),
)
_SOUND = ("/etc/asound.conf", "/etc/alsa", "/etc/group")
_DECODERS = ("dri", "video*", "media*", "nvidia*", "dma_heap")  # in /dev
_LIBCAMERA = ("/etc/libcamera", "/etc/udev", "/run/udev")
_PLAYLISTS = (".m3u8", ".mpd", ".ffconcat")  # whose parts lie beside them


def environment() -> dict[str, str]:
    return without_secrets(os.environ, "ALSA_", "SSL_CERT_", "LIBCAMERA_", "LIBVA_", "CUDA_", "http_proxy", "no_proxy")


def confinement(source: SourceSpec, secrets: tuple[str, ...]) -> Confinement:
    kind, path = source_kind(source.url), Path(source.url)
    readable = [source.password_file, source.ca_file, *(each for each in source.options.values() if each[:1] == "/")]
    writable = ["/dev/shm", *(str(node) for pattern in _DECODERS for node in Path("/dev").glob(pattern))]
    if kind == "url":
        readable += [*_NETWORK, *listed_in("SSL_CERT_FILE", "SSL_CERT_DIR")]
    elif kind == "alsa":
        settings = [*_SOUND, f"{os.environ.get('HOME')}/.asoundrc", *listed_in("ALSA_CONFIG_PATH", "ALSA_CONFIG_DIR")]
        readable += [*settings, *(named for file in settings for named in _named_in(file))]
        writable.append("/dev/snd")
    elif kind == "picam":
        readable += [*_LIBCAMERA, shutil.which("rpicam-vid")]
        writable += [str(node) for pattern in ("v4l-subdev*", "vcio") for node in Path("/dev").glob(pattern)]
    elif kind == "device":
        writable.append(source.url)
    else:
        readable.append(str(path.parent if path.suffix.lower() in _PLAYLISTS else path))
    needs_network = kind == "url" or path.suffix.lower() == ".sdp"
    return Confinement(tuple(writable), tuple(filter(None, readable)), secrets, "any" if needs_network else "local")


def _named_in(alsa_settings: str) -> list[str]:
    """Such as a pipe that a plugin reads."""
    try:
        return re.findall(r'["<](/[^">]+)', Path(alsa_settings).read_text(errors="replace"))
    except OSError:
        return []
