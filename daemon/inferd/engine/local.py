"""Models in this process, on the CPU: for `inferd.load` and the commands that need no broker."""

import threading
from typing import Self

from inferd.core.bundles import Bundle
from inferd.core.devices import CPU
from inferd.core.jobs import Form, Options, Outcome, Pin, Submission
from inferd.core.model_info import ModelInfo
from inferd.engine.describing import describe_bundle
from inferd.engine.engine import Engine
from inferd.errors import InferenceError, bad_request, model_error
from inferd.ipc.messages import Open, Run
from inferd.manifest.local import Accelerators, Limits
from inferd.protocol.chain import Chain, Step, drive, head_fault, head_trial, then_fault, with_head
from inferd.protocol.requests import Request
from inferd.protocol.routing import read_routing
from inferd.runtimes import open_accelerator
from inferd.tasks.base import Result
from inferd.util.buffers import Payload

_LIMITS = Limits()


def describe(bundle: Bundle, limits: Limits = _LIMITS) -> ModelInfo | None:
    """Check a model's files without running any. None when only a device can tell its tensors."""
    return describe_bundle(bundle, limits)


class LocalModel:
    """A bundle, loaded and test-run. Keep the bundle open for as long as this. Threads take turns."""

    def __init__(self, bundle: Bundle, limits: Limits = _LIMITS, state_dir: str = "", *, binary: bool = False) -> None:
        """With `binary`, every result is MessagePack, and its arrays are bytes."""
        self.bundle, self._binary, self._lock = bundle, binary, threading.Lock()
        self._engine = Engine(open_accelerator(Open(CPU, Accelerators(), limits, state_dir)), binary)
        loaded = self._engine.load(bundle)
        if loaded.info is None:
            raise model_error(loaded.error or "")
        self.info = loaded.info

    def run(self, payload: Payload, options: Options | None = None) -> Outcome:
        """Answer a request with this model alone. Any failure is in the outcome."""
        return LocalChain(Chain(self.bundle.name, self)).run(payload, options)

    def job(self, form: Form, payload: Payload, options: Options | None, session: int = 0) -> Outcome:
        """In a `session`, a model that has state keeps it until `restart`."""
        job = Run(self.bundle.id, form, options, session=session * self.info.stateful)
        with self._lock:
            self._engine.cpu.read()  # what the process did meanwhile is not this request's
            done, result = self._engine.run(job, payload)
        packed = self._binary or form is Form.MSGPACK
        outcome = Outcome(done.status, done.error, result, packed, CPU.id, 0, 0.0, done.prepare_ms, done.infer_ms)
        outcome.cpu_ms, outcome.summary = done.cpu_ms, done.summary
        outcome.model_sha = self.info.sha256 and self.info.sha256[:8]
        return outcome

    def result(self, request: Request) -> Result:
        """As `job`, with nothing encoded or timed. Raises `InferenceError`."""
        with self._lock:
            return self._engine.result(self.bundle.id, request)

    def restart(self, session: int = 1) -> None:
        with self._lock:
            self._engine.end_session(session)

    def close(self) -> None:
        with self._lock:
            self._engine.unload(self.bundle.id)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


class LocalChain:
    """Answers as a node would."""

    def __init__(self, chain: Chain[LocalModel]) -> None:
        self._chain, self._spec = chain, chain.model.bundle.spec
        head = chain.head.model.info if chain.head else None
        self.info: ModelInfo = with_head(self._spec, chain.model.info, head) or chain.model.info
        self.restart = chain.model.restart

    def verify(self) -> None:
        """Raises `model_error` unless any head takes its model's vector, and any `then` fits."""
        name, first, head = self._chain.name, self._chain.model, self._chain.head
        infos = {later.name: later.model.info for later in self._chain.then.values()}
        if misfit := then_fault(self._spec, first.info, infos.get):
            raise model_error(misfit)
        if head and (trial := head_trial(name, self._spec, first.info)):
            tried = (self if trial[0] == name else head.model).run(trial[1])
            if fault := head_fault(self._spec, tried):
                raise model_error(fault)

    def run(self, payload: Payload, options: Options | None = None) -> Outcome:
        """Answer a request. Any failure is in the outcome."""
        try:
            form, body = self.routed(payload)
        except InferenceError as error:
            return Outcome(error.status, str(error))
        return self.answer(form, body, options)

    def routed(self, payload: Payload) -> tuple[Form, Payload]:
        form, body, routing = read_routing(payload, self._spec.payload == "raw")
        if routing.session is not None:
            raise bad_request("sessions need a node. Leave `session` out, or send this through a broker.")
        return form, body

    def answer(self, form: Form, payload: Payload, options: Options | None = None, pin: Pin | None = None) -> Outcome:
        outcomes: list[Outcome] = []
        self.submit(Submission(self._chain.name, form, payload, outcomes.append, options, pin=pin))
        return outcomes[0]

    def submit(self, asked: Submission) -> None:
        """For each pin, the first model keeps a state until `restart`."""

        def run(step: Step[LocalModel]) -> Outcome:
            session = asked.pin.number if asked.pin and step.chain is self._chain else 0
            return step.chain.model.job(step.form, step.payload, step.options, session)

        drive(self._chain, asked, run)
