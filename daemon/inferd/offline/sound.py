"""`inferd infer` on a recording's sound, for a model that listens."""

from pathlib import Path

from inferd.capture import recording
from inferd.capture.errors import SourceError
from inferd.core.signals import PCM, Encoding
from inferd.errors import bad_request, too_large
from inferd.files.signals import wav_file


def as_wav(path: Path, rate_hz: int, limit_mb: float) -> bytes:
    """Raises `InferenceError`."""
    pcm = bytearray()
    try:
        for piece in recording.sound(path, rate_hz):
            pcm += piece
            if len(pcm) > limit_mb * 2**20:
                raise too_large(f"the file's sound is over the limit of {limit_mb:g} MB. Use `inferd replay`.")
    except SourceError as error:
        raise bad_request(f"the file {error}") from None
    return wav_file(Encoding(PCM, 2, 1, rate_hz), bytes(pcm))
