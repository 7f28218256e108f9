"""Why a source cannot be played, in its owner's words."""

import contextlib
import errno
from collections.abc import Iterator

import av

from inferd.capture.messages import CHECK_LOGIN

CHECK_PATH = "Check the path in its URL"
CHECK_REACH = "Check that it is on and in reach"
_FIXES: dict[type[Exception], str] = {
    av.error.HTTPUnauthorizedError: CHECK_LOGIN,
    av.error.HTTPForbiddenError: CHECK_LOGIN,
    av.error.HTTPNotFoundError: CHECK_PATH,
    av.error.InvalidDataError: "Check that it is a whole video, or a video stream rather than a web page",
    av.error.ProtocolNotFoundError: "Use rtsp://, rtsps://, http:// or https://",
    FileNotFoundError: "Check its path",
    PermissionError: "Let the daemon's user read it; a camera needs the `video` group",
}


class SourceError(Exception):
    """Completes "the source ...", and ends with the fix. It never quotes the URL, which may hold a password."""


@contextlib.contextmanager
def explained(doing: str, fix: str | None = None) -> Iterator[None]:
    """`fix` takes the place of the one that the kind of error suggests."""
    try:
        yield
    except (av.FFmpegError, OSError) as error:
        fix = fix or next((fix for kind, fix in _FIXES.items() if isinstance(error, kind)), CHECK_REACH)
        if error.errno == errno.EBUSY:
            fix = "Stop the other program that is using it"
        raise SourceError(f"{doing}: {error.strerror or type(error).__name__}. {fix}.") from None


def check_size(width: int, height: int, max_megapixels: float) -> None:
    if width * height > max_megapixels * 1e6:
        raise SourceError(
            f"is {width} x {height}, over `limits.max_megapixels` of {max_megapixels:g}. "
            "Use a smaller picture, or raise the limit."
        )
