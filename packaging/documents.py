"""Writes the Debian package's `copyright` or `changelog` to stdout. Run it with the Python that the package holds."""

import re
import sys
from collections.abc import Iterator
from importlib.metadata import Distribution, distributions
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
# The C libraries inside wheels. One that is not here stops the build, so that none ships unlisted.
LIBRARIES = {
    "GPL-2.0-or-later": "x264 x265",
    "LGPL-3.0-or-later, and GPL as linked with x264 and x265": (
        "avcodec avdevice avfilter avformat avutil swresample swscale"
    ),
    "LGPL-3.0-or-later or GPL-2.0-or-later": "gmp hogweed nettle unistring",
    "LGPL-2.1-or-later": "asound fribidi gnutls quadmath tasn1",
    "LGPL-2.0-or-later": "mp3lame",
    "GPL-3.0-or-later with GCC-exception-3.1": "gfortran gomp",
    "MPL-2.0": "zmq",
    "BSD-2-Clause": "avif dav1d openjp2",
    "BSD-2-Clause-Patent": "vmaf",
    "BSD-3-Clause": "opus scipy_openblas scipy_openblas64_ sharpyuv vpx webp webpdemux webpmux zstd",
    "BSD-3-Clause-Clear, with the AOMedia Patent License": "SvtAv1Enc",
    "MIT": "Xau brotlicommon brotlidec drm harfbuzz lcms2 vpl xcb xcb-shape xcb-shm xcb-xfixes",
    "FTL or GPL-2.0-only": "freetype",
    "IJG and BSD-3-Clause and Zlib": "jpeg",
    "Zlib": "unibreak",
    "0BSD": "lzma",
    "ISC": "sodium",
    "libpng-2.0": "png16",
    "libtiff": "tiff",
}
_LICENCE_FILE = re.compile(r"(licen[cs]e|copying|notice|thirdpartynotices)[\w.-]*(?<!\.py)(?<!\.pyc)", re.IGNORECASE)
_START = """inferd is under the Apache License 2.0, which is in /usr/share/common-licenses/Apache-2.0.

This package also holds the Python packages below, unchanged, each under its own licence. Their source is on PyPI.
The GPL, LGPL and MPL are in /usr/share/common-licenses. The package `av` holds FFmpeg with x264 and x265, which are
under the GPL. Whoever passes this package on must offer their source: https://github.com/PyAV-Org/pyav-ffmpeg
"""


def copyright_lines() -> Iterator[str]:
    bundled = sorted({d.name: d for d in distributions() if d.name != "inferd"}.values(), key=lambda d: d.name.lower())
    yield _START
    for package in bundled:
        yield f"{package.name} {package.version}: {_licence(package)}"
        for library in sorted(file.name for file in package.files or () if file.parts[0].endswith(".libs")):
            name = re.split(r"-[0-9a-f]{8}|\.so", library)[0].removeprefix("lib")
            if not (licence := next((key for key, names in LIBRARIES.items() if name in names.split()), None)):
                sys.exit(f"{package.name} holds {library}. Add its licence to {__file__}.")
            yield f"    lib{name}: {licence}"
    for package in bundled:
        for file in package.files or ():
            if _LICENCE_FILE.fullmatch(file.name):
                yield f"\n==== {package.name}: {file.name} ====\n\n{file.read_binary().decode(errors='replace')}"


def _licence(package: Distribution) -> str:
    fields = package.metadata
    listed = [each.rpartition(" :: ")[2] for each in fields.get_all("Classifier", []) if each.startswith("License")]
    said = fields.get("License-Expression") or ", ".join(listed) or fields.get("License", "").partition("\n")[0]
    return said or "see its text below"


def changelog_lines(maintainer: str, date: str) -> Iterator[str]:
    for version in re.findall(r"(?m)^## (\S+)", (ROOT / "CHANGELOG.md").read_text()):
        yield f"inferd ({version}) stable; urgency=medium\n"
        yield f"  * Version {version}. CHANGELOG.md beside this file has its gains and upgrade steps.\n"
        yield f" -- {maintainer}  {date}\n"


if __name__ == "__main__":
    lines = copyright_lines() if sys.argv[1] == "copyright" else changelog_lines(*sys.argv[2:])
    sys.stdout.buffer.write("".join(f"{line}\n" for line in lines).encode())
