"""The statuses of a reply, and the few exceptions, divided by who must act."""

from collections.abc import Callable
from enum import StrEnum

ReportProblem = Callable[[str, str | None, bool], None]  # as `Host.report`: a key, its problem, and if it degrades


class Status(StrEnum):
    OK = "ok"
    # The sender must act.
    BAD_REQUEST = "bad_request"
    TOO_LARGE = "too_large"
    UNKNOWN_MODEL = "unknown_model"
    UNKNOWN_SESSION = "unknown_session"
    # Nobody yet: try again.
    OVERLOADED = "overloaded"
    DEADLINE_EXCEEDED = "deadline_exceeded"
    UNAVAILABLE = "unavailable"
    WORKER_FAILED = "worker_failed"
    # The operator must act.
    MODEL_ERROR = "model_error"
    OUT_OF_MEMORY = "out_of_memory"


class InferenceError(Exception):
    """A request failed. `status` is the reply's status, and `str()` its error sentence."""

    def __init__(self, status: str, error: str) -> None:
        super().__init__(status, error)
        self.status = status

    def __str__(self) -> str:
        return str(self.args[1])


def bad_request(error: str) -> InferenceError:
    return InferenceError(Status.BAD_REQUEST, error)


def too_large(error: str) -> InferenceError:
    return InferenceError(Status.TOO_LARGE, error)


def model_error(error: str) -> InferenceError:
    return InferenceError(Status.MODEL_ERROR, error)


class SetupError(Exception):
    """The operator must mend something outside any request. The message ends with the fix; commands exit 1."""


class DeviceError(Exception):
    """An accelerator failed, whatever the model. Its worker ends, and its jobs go to the next in `run_on`."""


def excerpt(value: object, limit: int = 60) -> str:
    """Quote the start of somebody's input for a message."""
    text = repr(value[: limit + 1] if isinstance(value, str | bytes | list) else value)
    return text if len(text) <= limit else f"{text[:limit]}..."


def printable(value: object) -> str:
    """Text with nothing in it that a terminal would obey."""
    text = "-" if value is None or value == "" else str(value)
    return "".join(character if character.isprintable() else " " for character in text)
