"""The public face of the client."""

import contextlib
import itertools
import os
import secrets
import threading
from collections.abc import Generator, Mapping, Sequence
from concurrent.futures import Future
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, TypeAlias, TypedDict, Unpack

from inferd.client.blocking import BlockingRequester
from inferd.errors import InferenceError, Status
from inferd.manifest.addresses import broker_url_fault
from inferd.manifest.loader import choose_broker
from inferd.manifest.local import MqttSpec
from inferd.manifest.problems import ManifestError

if TYPE_CHECKING:
    from numpy.typing import ArrayLike, NDArray
    from PIL.Image import Image

Input: TypeAlias = "bytes | os.PathLike[str] | Image | ArrayLike | Mapping[str, ArrayLike] | Mapping[int, ArrayLike]"
Reply: TypeAlias = dict[str, Any]


class RequestKeys(TypedDict, total=False):
    threshold: float
    max_results: int
    classes: Sequence[str | int]
    iou: float
    sigma: float
    deadline_ms: float
    signature: str
    outputs: Sequence[str | int]
    dequantize: bool
    box_format: str


def broker_of(url: str | None, config: str | os.PathLike[str] | None) -> MqttSpec:
    if url is not None and (fault := broker_url_fault(url)):
        raise ValueError(f"url: {fault}")
    try:
        return choose_broker(url, None if config is None else Path(config))
    except ManifestError as error:
        raise ValueError(str(error)) from None


class Client:
    """A connection to one node or pool, which threads may share.

    `config` is a file with an `mqtt:` section, for a login, TLS or a prefix. With neither `node` nor `pool`, it takes
    the only node online; `node="+"` is for `nodes` and `events` over all. No call waits longer than `timeout_s` for a
    reply. Failures raise `InferenceError`.
    """

    def __init__(
        self,
        url: str | None = None,
        *,
        node: str | None = None,
        pool: str | None = None,
        config: str | os.PathLike[str] | None = None,
        timeout_s: float = 30.0,
    ) -> None:
        self._requester = BlockingRequester(broker_of(url, config), node, pool, timeout_s)

    def infer(self, model: str, data: Input, **keys: Unpack[RequestKeys]) -> Reply:
        """Run a frame, a file's bytes or path, the only input, or a dict of inputs, and wait for the reply."""
        return self._requester.ask(model, data, keys)

    def submit(self, model: str, data: Input, **keys: Unpack[RequestKeys]) -> Future[Reply]:
        """`infer` without the wait."""
        return self._requester.submit(model, data, keys)

    def describe(self, model: str) -> dict[str, Any]:
        """The model's `task`, `inputs`, `outputs`, `sha256` and `optimized`."""
        return self._requester.describe(model)

    def nodes(self) -> list[dict[str, Any]]:
        """Every node that the broker knows, as `inferd status --json` lists them."""
        return self._requester.nodes()

    def events(self, stream: str | None = None) -> Generator[dict[str, Any], None, None]:
        """The events of one stream or of all, from this call until the client closes. Each comes once."""
        return self._requester.events(stream)

    def session(self, model: str) -> "Session":
        """A private executor of the model, which keeps its inputs and state."""
        self._requester.allow_session()
        return Session(self._requester, model)

    def close(self) -> None:
        """Free the sessions and disconnect. Requests still in flight fail."""
        self._requester.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


class Session:
    """Made by `Client.session`. Tensors go by name or position, and arrays hold their own values, still quantised."""

    def __init__(self, requester: BlockingRequester, model: str) -> None:
        self._requester, self._model = requester, model
        self._name = secrets.token_hex(12)
        self._steps = itertools.count(1)
        self._one_at_a_time = threading.Lock()  # a node remembers the reply to the latest step
        try:
            self._ask(open=True, client=requester.client, invoke=False)
        except BaseException:
            requester.abandon(model, self._name)
            raise

    def set_input(self, tensor: int | str, data: "ArrayLike") -> None:
        self._ask({tensor: data}, invoke=False)

    def invoke(self, data: "Input | None" = None) -> Reply:
        """Run once, on the inputs set so far or on `data`. Gives the reply that `infer` would."""
        return self._ask(data)

    def get_output(self, tensor: int | str) -> "NDArray[Any]":
        reply = self._ask(invoke=False, outputs=[tensor], dequantize=False)
        output: NDArray[Any] = next(iter(reply["outputs"].values()))
        return output

    def reset(self) -> None:
        """Go back to the state of a new session."""
        self._ask(reset=True, invoke=False)

    def close(self) -> None:
        try:
            self._ask(close=True, invoke=False)
        except InferenceError as error:
            if error.status != Status.UNKNOWN_SESSION:
                raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        with contextlib.suppress(InferenceError):  # a node that cannot be told frees the session when it idles
            self.close()

    def _ask(self, data: Any = None, **keys: Any) -> Reply:
        with self._one_at_a_time:
            return self._requester.ask(self._model, data, {"session": self._name, "step": next(self._steps), **keys})
