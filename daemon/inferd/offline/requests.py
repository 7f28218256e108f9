"""A file as a request, and the reply to one that never ran."""

from pathlib import Path
from typing import Any

from inferd.errors import InferenceError, bad_request, too_large
from inferd.protocol.values import encode_request

Reply = dict[str, Any]


def request_from_file(path: Path, limit_mb: float, threshold: float | None = None) -> tuple[bytes, bytes]:
    """A file's content, and the request that carries it."""
    limit = int(limit_mb * 2**20)
    try:
        with path.open("rb") as file:
            content = file.read(limit + 1)
    except OSError as error:
        raise bad_request(f"the file cannot be read: {error.strerror}.") from None
    if len(content) > limit:
        raise too_large(f"the file is over the limit of {limit_mb:g} MB. Use a smaller one.")
    return content, encode_request(content, threshold=threshold)


def failure(model: str, error: InferenceError) -> Reply:
    return {"status": error.status, "id": None, "model": model, "error": str(error)}
