"""What each encrypted camera must show, as a file in `certificates/`. Deleting it accepts a new certificate."""

import logging
from pathlib import Path
from urllib.parse import quote, urlsplit

from inferd.errors import SetupError
from inferd.util.durable import write_durably

log = logging.getLogger(__name__)
_FIRST_LINE = "inferd-certificate-1\n"
_unwritten: dict[Path, str] = {}  # what the disk would not take


class Pin:
    def __init__(self, state_dir: str, url: str) -> None:
        address = urlsplit(url).netloc.rpartition("@")[2].lower()
        self.path = Path(state_dir, "certificates", f"{quote(address.replace(':', '_'), safe='')}.pem")

    def read(self) -> str | None:
        """Raises `SetupError` for a file that cannot be read, which must not pass for a camera that is new."""
        if known := _unwritten.get(self.path):
            self.write(known)
            return known
        try:
            text = self.path.read_text("ascii", "replace")
        except (FileNotFoundError, NotADirectoryError):
            return None
        except OSError as error:
            raise SetupError(f"cannot be verified: {self.path}: {error.strerror}. Mend that, or delete it.") from None
        known = text.removeprefix(_FIRST_LINE)
        if known == text or not (known == "system" or known.endswith("-----END CERTIFICATE-----\n")):
            raise SetupError(f"cannot be verified: {self.path} is damaged, or from a later inferd. Delete it.")
        return known

    def write(self, known: str) -> None:
        try:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            write_durably(self.path, (_FIRST_LINE + known).encode())
            _unwritten.pop(self.path, None)
        except OSError as error:
            _unwritten[self.path] = known
            log.warning("cannot write %s: %s. The certificate is pinned until a restart.", self.path, error.strerror)
