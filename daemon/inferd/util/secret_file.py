"""A password or a token that is kept in a file of its own."""

from pathlib import Path

from inferd.errors import SetupError


def read_secret(path: str, key: str, errors: str = "strict") -> str:
    """Without the line ends that an editor adds. Raises `SetupError`, which names the manifest's `key`."""
    try:
        return Path(path).read_text("utf-8-sig", errors).strip("\r\n")
    except OSError as error:
        raise SetupError(f"{path} cannot be read: {error.strerror}. Check `{key}`.") from None
    except UnicodeDecodeError:
        raise SetupError(f"{path}, the `{key}`, is not UTF-8. Save it as that.") from None
