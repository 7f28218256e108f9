"""The models and sessions of one accelerator. Only a `DeviceError` gets out: any other failure is an answer."""

import gc
import logging
import sys
from collections.abc import Sequence
from time import perf_counter

from msgspec import Struct
from msgspec.structs import replace

from inferd.core.bundles import Bundle
from inferd.core.jobs import Form, Options
from inferd.engine.cpu_meter import CpuMeter
from inferd.engine.describing import describe_bundle
from inferd.engine.model import ResidentModel, RunPlan
from inferd.engine.results import in_pieces, to_binary, to_json, to_msgpack
from inferd.engine.sessions import SessionRunner
from inferd.errors import DeviceError, InferenceError, Status
from inferd.ipc.messages import ModelReport, Run, RunReport
from inferd.ipc.shared_result import SharedResult
from inferd.protocol.replies import summarize
from inferd.protocol.requests import Request, SharedPicture, read_request, read_windows
from inferd.runtimes import memory
from inferd.runtimes.base import Accelerator
from inferd.tasks.base import Result
from inferd.tasks.regions import merged
from inferd.util.buffers import Payload

log = logging.getLogger(__name__)
Answered = tuple[RunReport, bytes]
_OK = Status.OK.value
_LARGEST_SENT = 1 << 18  # bytes of tensors that go through the socket


class Prepared(Struct):
    """A request made ready ahead of its turn, for a single run."""

    job: Run
    model: ResidentModel
    request: Request
    plan: RunPlan
    prepare_ms: float
    submitted: float = 0.0


class Engine:
    def __init__(self, accelerator: Accelerator, binary: bool = False) -> None:
        """With `binary`, every result is MessagePack, and its arrays are bytes."""
        self.accelerator = accelerator
        self.models: dict[str, ResidentModel] = {}
        self._sessions: dict[int, SessionRunner] = {}
        self._json, self._msgpack = (to_binary, to_binary) if binary else (to_json, to_msgpack)
        self.cpu = CpuMeter()
        self.shared_result: SharedResult | None = None  # a worker's

    def describe(self, bundle: Bundle) -> ModelReport:
        try:
            return ModelReport(describe_bundle(bundle, self.accelerator.setup.limits), cpu_ms=self.cpu.read())
        except Exception as error:  # noqa: BLE001
            return self._not_loaded(error)

    def load(self, bundle: Bundle) -> ModelReport:
        before = memory.resident_bytes()
        try:
            if bundle.id not in self.models:
                self.models[bundle.id] = ResidentModel(bundle, self.accelerator)
        except Exception as error:  # noqa: BLE001
            return self._not_loaded(error)
        memory.release()
        return ModelReport(self.models[bundle.id].info, cpu_ms=self.cpu.read(), memory_mb=_grown_mb(before))

    def unload(self, model_id: str) -> None:
        if model := self.models.pop(model_id, None):
            for number in [number for number, session in self._sessions.items() if session.model is model]:
                self.end_session(number)
            if model.task.runs_model:
                self.accelerator.unload(model.shared.executor)
            del model
            if self.accelerator.owns_process:  # in somebody's program, this would walk all that the program holds
                gc.collect()
            memory.release()

    def end_session(self, number: int) -> None:
        if session := self._sessions.pop(number, None):
            session.close()

    def run(self, job: Run, payload: Payload) -> Answered:
        """Answer one request. Nothing else may be on the device."""
        try:
            started = perf_counter()
            model = self._model(job.model)
            self.accelerator.spare_cores = job.spare_cores
            if job.options and job.options.parts:
                return self._run_parts(job, model, payload, job.options)
            if job.form is Form.WINDOWS:
                return self._run_windows(job, model, payload)
            request = read_request(job.form, payload, job.options)
            session, grown_mb = self._session(job.session, model) if job.session else (None, 0.0)
            if model.stateful and not session:
                model.clean(model.shared)
            plan = session.plan(request) if session else model.plan(request, True)
            prepared = perf_counter()
            if session and not plan:
                return self._done(job, session.read(request), (prepared - started) * 1e3, 0.0, grown_mb)
            assert plan is not None
            outputs = session.execute(plan) if session else model.execute(model.shared, plan)
            ran = perf_counter()
            result = model.finish(request, plan, outputs)
            return self._done(job, result, (prepared - started) * 1e3, (ran - prepared) * 1e3, grown_mb)
        except Exception as error:  # noqa: BLE001
            return self.failed(error)

    def result(self, model_id: str, request: Request) -> Result:
        """For a caller in this process. Raises `InferenceError`."""
        callers = sys.exception()
        try:
            if (model := self._model(model_id)).stateful:
                model.clean(model.shared)
            plan = model.plan(request, True)
            return model.finish(request, plan, model.execute(model.shared, plan))
        except Exception as error:  # noqa: BLE001
            report, _ = self.failed(error, callers)
        raise InferenceError(Status(report.status), report.error or "")

    def _model(self, model_id: str) -> ResidentModel:
        if (model := self.models.get(model_id)) is None:
            raise InferenceError(Status.UNAVAILABLE, "the model is not loaded on this worker. Try again.")
        return model

    def run_together(self, jobs: Sequence[tuple[Run, Payload]]) -> list[Answered]:
        """Answer requests to a model that `batches`, in one run. Any that do not fit in it run by themselves."""
        model, answers = self.models[jobs[0][0].model], dict[int, Answered]()
        self.accelerator.spare_cores = 0
        prepared = enumerate(self.prepare(job, payload) for job, payload in jobs)
        rows = {place: work for place, work in prepared if isinstance(work, Prepared) and model.is_one_row(work.plan)}
        started = perf_counter()
        try:
            outputs = model.execute_rows([next(iter(work.plan.runs)) for work in rows.values()]) if rows else []
            infer_ms = (perf_counter() - started) * 1e3 / (len(rows) or 1)
            for (place, work), own in zip(rows.items(), outputs, strict=True):
                answers[place] = self._done(
                    work.job, model.finish(work.request, work.plan, own), work.prepare_ms, infer_ms
                )
        except Exception as error:  # noqa: BLE001
            self.failed(error)  # the one that is at fault meets it again by itself
        return [answers.get(place) or self.run(*job) for place, job in enumerate(jobs)]

    def _run_parts(self, job: Run, model: ResidentModel, payload: Payload, options: Options) -> Answered:
        """Run on each region or crop of one picture, which is decoded once."""
        results, prepare_s, infer_s = [], 0.0, 0.0
        request = read_request(job.form, payload, options)
        if options.crops:  # a request's own keys were for the first model
            request = Request(request.picture, options=options)
        if isinstance(request.picture, bytes | memoryview):
            request.picture = SharedPicture(request.picture, options.parts)
        for at, part in enumerate(options.parts):
            started = perf_counter()
            request.options = replace(request.options, crop=part, outlines=options.outlines[at : at + 1])
            if model.stateful:
                model.clean(model.shared)
            plan = model.plan(request, True)
            prepared = perf_counter()
            outputs = model.execute(model.shared, plan)
            prepare_s, infer_s = prepare_s + prepared - started, infer_s + perf_counter() - prepared
            results.append(model.finish(request, plan, outputs))
            del plan, outputs  # views of the runtime's memory, which must not outlive their run
        result = merged(results, options) if options.regions else _in_parts(results)
        return self._done(job, result, prepare_s * 1e3, infer_s * 1e3)

    def _run_windows(self, job: Run, model: ResidentModel, payload: Payload) -> Answered:
        started, requests = perf_counter(), read_windows(payload, job.options)
        session, grown_mb = self._session(job.session, model) if job.session else (None, 0.0)

        def answer(request: Request) -> Result:
            plan = (session and session.plan(request)) or model.plan(request, True)
            return model.finish(request, plan, session.execute(plan) if session else model.execute(model.shared, plan))

        results = (None if session else model.answer_readings(requests)) or [*map(answer, requests)]
        return self._done(job, _in_parts(results), 0.0, (perf_counter() - started) * 1e3, grown_mb)

    def _session(self, number: int, model: ResidentModel) -> tuple[SessionRunner, float]:
        """A session, and the memory that it took if it is new."""
        if session := self._sessions.get(number):
            if session.model is not model:
                raise InferenceError(Status.UNKNOWN_SESSION, "this session belongs to another model. Open a new one.")
            return session, 0.0
        before = memory.resident_bytes()
        return self._sessions.setdefault(number, SessionRunner(model, self.accelerator)), _grown_mb(before)

    def prepare(self, job: Run, payload: Payload) -> Prepared | Exception | None:
        """Do what needs no device, on any thread. None if the request must go through `run` instead."""
        started = perf_counter()
        model = self.models.get(job.model)
        if model is None or job.session or model.stateful or not model.task.runs_model:
            return None
        if job.form is Form.WINDOWS or (job.options and job.options.parts):
            return None
        try:
            request = read_request(job.form, payload, job.options)
            plan = model.plan(request, False)
        except Exception as error:  # noqa: BLE001
            return error
        prepare_ms = (perf_counter() - started) * 1e3
        return Prepared(job, model, request, plan, prepare_ms) if isinstance(plan.runs, list) else None

    def submit(self, work: Prepared) -> Exception | None:
        """Start a prepared request, to be collected in turn, unless this gives its failure."""
        work.submitted = perf_counter()
        try:
            work.model.submit(work.model.shared, next(iter(work.plan.runs)), work.plan.signature)
        except DeviceError:
            raise
        except Exception as error:  # noqa: BLE001
            return error
        return None

    def collect(self, work: Prepared) -> Answered:
        try:
            outputs = work.model.collect(work.model.shared, work.plan.signature)
            infer_ms = (perf_counter() - work.submitted) * 1e3
            return self._done(work.job, work.model.finish(work.request, work.plan, outputs), work.prepare_ms, infer_ms)
        except Exception as error:  # noqa: BLE001
            return self.failed(error)

    def failed(self, error: Exception, callers: BaseException | None = None) -> Answered:
        """`callers` is one that was being handled before, and is left as it is."""
        if isinstance(error, DeviceError):
            raise error
        if isinstance(error, InferenceError):
            status, sentence = error.status, str(error)
        elif isinstance(error, MemoryError):
            status, sentence = Status.OUT_OF_MEMORY, "the machine is out of memory. Serve fewer or smaller models."
        else:
            log.error("a fault in inferd", exc_info=error)
            status, sentence = Status.MODEL_ERROR, f"inferd failed on this model: {error!r:.300}. Please report it."
        link: BaseException | None = error
        while link is not None and link is not callers:  # their frames may hold views of the runtime's memory
            link.__traceback__, link.__context__, link = None, None, link.__context__
        if status == Status.OUT_OF_MEMORY:
            memory.release()
        return RunReport(str(status), sentence.encode(errors="replace").decode(), cpu_ms=self.cpu.read()), b""

    def _not_loaded(self, error: Exception) -> ModelReport:
        done, _ = self.failed(error)
        return ModelReport(error=done.error, cpu_ms=done.cpu_ms, status=done.status)

    def _done(self, job: Run, result: Result, prepare_ms: float, infer_ms: float, grown_mb: float = 0.0) -> Answered:
        summary, batches, shared = summarize(result), self.models[job.model].batches, 0
        if job.form is Form.MSGPACK:
            if self.shared_result and _tensor_bytes(result) > _LARGEST_SENT:
                shared = self.shared_result.put([*in_pieces(result)])
            body = b"" if shared else self._msgpack(result)
        else:
            body = self._json(result)
        cpu_ms = self.cpu.charge(prepare_ms + infer_ms)
        return RunReport(_OK, None, prepare_ms, infer_ms, cpu_ms, grown_mb, summary, 0, batches, shared), body


def _tensor_bytes(result: Result) -> int:
    return sum(len(data) for each in result.get("outputs", {}).values() if type(data := each["data"]) is memoryview)


def _in_parts(results: Sequence[Result]) -> Result:
    return {"parts": [(summarize(result), result) for result in results]}


def _grown_mb(before: int) -> float:
    return max(0, memory.resident_bytes() - before) / 2**20
