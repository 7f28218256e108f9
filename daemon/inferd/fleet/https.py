"""A release's files from a web server. It is imported only for a release that names one."""

import asyncio
import contextlib
import ssl
from collections.abc import AsyncIterator, Sequence
from http import HTTPStatus

import httpx2

from inferd.errors import SetupError
from inferd.fleet.content import file_url
from inferd.fleet.release import CHUNK_BYTES, File, Release
from inferd.fleet.transfer import Chunks, FetchError, OnDelay
from inferd.manifest.local import MqttSpec
from inferd.util.http import HEADERS, HTTP_ERRORS, reason, require_https

_TIMEOUT_S = 15.0


async def from_https(url: str, mqtt: MqttSpec, name: str, file: File, first: int, delayed: OnDelay) -> Chunks:
    """Reads no further than the signed size, whatever the server sends."""
    if first == file.chunks:
        return
    try:
        async with _get(url, mqtt, first * CHUNK_BYTES) as response:
            pieces = response.aiter_raw(CHUNK_BYTES)
            for index in range(first if response.status_code == HTTPStatus.PARTIAL_CONTENT else 0, file.chunks):
                if len(chunk := (await anext(pieces, b""))[: file.length(index)]) < file.length(index):
                    raise OSError("the connection ended early")
                if not file.has_chunk(index, chunk):
                    delayed(wrong := f"{url} is not the {name} that was signed. Upload it again.", True)
                    raise FetchError(wrong)
                if index >= first:
                    yield chunk
    except HTTP_ERRORS as error:
        raise FetchError(f"cannot fetch {name} from {url}: {reason(error)}.") from None


async def look_for_files(release: Release, files_url: str, mqtt: MqttSpec) -> Sequence[str]:
    """Raises `SetupError` for files that the server says it lacks. Gives a warning if it cannot be asked."""
    absent = []
    for name, file in release.files.items():
        url = file_url(files_url, file)
        try:
            async with _get(url, mqtt):
                pass
        except httpx2.HTTPStatusError as error:
            absent.append(f"  {name} as {url} ({reason(error)})")
        except HTTP_ERRORS as error:  # the nodes may be on another network
            return [f"Cannot tell from here whether the files are at {files_url}: {reason(error)}."]
    if absent:
        raise SetupError("\n".join(["nothing was published. Upload these files, then run this again:", *absent]))
    return []


@contextlib.asynccontextmanager
async def _get(url: str, mqtt: MqttSpec, start: int = 0) -> AsyncIterator[httpx2.Response]:
    """Trusts the system's authorities and the broker's."""

    async def check(request: httpx2.Request) -> None:
        require_https(request)

    context = await asyncio.to_thread(ssl.create_default_context)
    if mqtt.tls and mqtt.tls.ca_file:
        context.load_verify_locations(mqtt.tls.ca_file)
    headers = HEADERS | ({"Range": f"bytes={start}-"} if start else {})
    async with (
        httpx2.AsyncClient(verify=context, timeout=_TIMEOUT_S, event_hooks={"request": [check]}) as client,
        client.stream("GET", url, headers=headers, follow_redirects=True) as response,
    ):
        yield response.raise_for_status()
