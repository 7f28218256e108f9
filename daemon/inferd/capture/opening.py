"""Opening a source with FFmpeg, for its pictures or for its sound."""

import contextlib
import errno
import os
import time
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, Literal, TypeVar

import av
from av.container import InputContainer

from inferd.capture import access
from inferd.capture.errors import SourceError, check_size, explained
from inferd.capture.trust import Trust
from inferd.manifest.streams import SourceSpec, source_kind

P = TypeVar("P", bound="av.Packet[Any]")
_LIVE = {
    # Over UDP a busy moment loses packets, and smears the picture until the next key frame. So UDP is the last resort.
    "rtsp_flags": "prefer_tcp",
    "analyzeduration": "500000",
    "fpsprobesize": "0",
}
_UDP = {"rtsp_transport": "udp"}
_UDP_BUFFER = {"buffer_size": str(4 << 20)}  # room for a key frame
_FIRST_RTSP_TO_VERIFY = 62  # the libavformat of FFmpeg 8. Older ones take `ca_file` and ignore it
_SYSTEM_ALSA = "/usr/share/alsa"
_MICROPHONE_FIX = "Check that it is plugged in, that `arecord -L` lists it, and that the daemon is in the `audio` group"
_LONGEST_PAUSE_S = 60.0  # a longer step between a file's timestamps is a break in them


def pixel_bound(max_megapixels: float) -> dict[str, str]:
    """A decoder's options. It pads its rows, hence the margin."""
    return {"max_pixels": str(min(int(max_megapixels * 1e6) + (1 << 20), 2**31 - 1))}


def open_video(source: SourceSpec, max_megapixels: float, trust: Trust | None = None) -> InputContainer:
    if source_kind(source.url) == "alsa":
        raise SourceError("is a microphone, but the model takes pictures. Name a model of sound.")
    container = _open(source, "video", pixel_bound(max_megapixels), trust)
    if not container.streams.video or container.streams.video[0].codec_context is None:
        raise SourceError("has no video that can be decoded. Use H.264, H.265 or MJPEG.")
    decoder = container.streams.video[0].codec_context
    check_size(decoder.width, decoder.height, max_megapixels)
    return container


def open_sound(source: SourceSpec, trust: Trust | None = None) -> InputContainer:
    if source_kind(source.url) == "picam":
        raise SourceError("is a camera with no microphone. Name one as alsa:DEVICE.")
    container = _open_microphone(source) if source_kind(source.url) == "alsa" else _open(source, "audio", {}, trust)
    if not container.streams.audio or container.streams.audio[0].codec_context is None:
        raise SourceError("has no sound that can be decoded. Turn on the camera's audio, or name another source.")
    return container


def _open(
    source: SourceSpec, media: Literal["video", "audio"], options: dict[str, str], trust: Trust | None
) -> InputContainer:
    kind = source_kind(source.url)
    with explained("cannot be opened"):
        if kind == "url":
            assert trust is not None
            return _open_url(trust, options | _LIVE | {"allowed_media_types": media})
        # A picture's name is no pattern, even with a % in it.
        options = options | {"pattern_type": "none"} | source.options
        return av.open(source.url, "r", "v4l2" if kind == "device" else None, options, metadata_errors="replace")


def _open_url(trust: Trust, given: dict[str, str]) -> InputContainer:
    source = trust.source
    url, is_rtsp = access.login_url(source), source.url.lower().startswith("rtsp")
    if trust.checked and is_rtsp and av.library_versions["libavformat"][0] < _FIRST_RTSP_TO_VERIFY:
        trust = trust.do_without("cannot be verified by an FFmpeg older than 8 (pip install --upgrade av)")
    options = given | (_UDP_BUFFER if is_rtsp else {}) | source.options | trust.ffmpeg_options()
    if trust.checked:
        options["format_whitelist"] = ",".join(av.formats_available - {"hls", "applehttp", "dash"})
    try:
        return av.open(url, "r", None, options, metadata_errors="replace")
    except av.error.InvalidDataError:
        # Some cameras, asked for TCP, answer with UDP rather than refuse.
        if source.url.lower().startswith("rtsp:") and "rtsp_transport" not in options:
            with contextlib.suppress(av.FFmpegError):
                return av.open(url, "r", None, options | _UDP, metadata_errors="replace")
        raise
    except av.FFmpegError as error:
        if trust.checked or isinstance(error, av.error.HTTPUnauthorizedError):
            access.diagnose(source, trust)
        if trust.checked and error.errno == errno.EINVAL and not is_rtsp:
            return _open_url(trust.do_without("is an HLS playlist, whose parts FFmpeg does not verify"), given)
        if trust.pinned and error.errno in (errno.EIO, errno.EPERM):
            why = "has a certificate that FFmpeg cannot check, such as one that has expired"
            return _open_url(trust.do_without(why), given)
        raise


def _open_microphone(source: SourceSpec) -> InputContainer:
    if Path(_SYSTEM_ALSA, "alsa.conf").is_file():  # PyAV's own ALSA looks where it was built
        os.environ.setdefault("ALSA_CONFIG_DIR", _SYSTEM_ALSA)
    elif not {"ALSA_CONFIG_DIR", "ALSA_CONFIG_PATH"} & os.environ.keys():
        raise SourceError("needs ALSA's settings, which are not installed. Run: sudo apt install libasound2-data")
    device, options = source.url.removeprefix("alsa:"), {"analyzeduration": "1", "probesize": "32"} | source.options
    with contextlib.suppress(av.FFmpegError):
        return av.open(device, "r", "alsa", options)
    with explained("cannot be opened", _MICROPHONE_FIX):  # FFmpeg asks for stereo, which many microphones lack
        return av.open(device, "r", "alsa", {"channels": "1", "ch_layout": "mono"} | options)


def is_recording(source: SourceSpec, container: InputContainer) -> bool:
    return source_kind(source.url) == "file" or bool(container.duration)


def in_real_time(packets: Iterable[P], usual_s: float) -> Iterator[P]:
    """A recording's packets, each when it is due. `usual_s` is the step where timestamps give none."""
    due, before = None, None
    for packet in packets:
        stamp = None if packet.dts is None else float(packet.dts * packet.time_base)
        step_s = usual_s if stamp is None or before is None else stamp - before
        due = time.monotonic() if due is None else due + (step_s if 0 <= step_s <= _LONGEST_PAUSE_S else usual_s)
        before = stamp
        time.sleep(max(0.0, due - time.monotonic()))
        yield packet
