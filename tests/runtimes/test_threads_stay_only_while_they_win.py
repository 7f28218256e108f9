import os

import psutil

from inferd.core.jobs import Form
from inferd.files.bundles import close_bundle, open_bundle
from inferd.ipc.messages import Run
from inferd.manifest.models import ModelSpec
from inferd.runtimes.thread_tuner import ThreadTuner
from tests.support import quantized_models as models
from tests.support import tflite
from tests.support.startup import at_startup
from tests.support.waiting import until
from tests.support.worker import Worker

CHANGE_S = 0.015


def simulate(spare_cores, single_s=0.010, threaded_s=0.006, tuner=None):
    """The threads of each run, and the time of them all with their changes."""
    tuner, used, total = tuner or ThreadTuner(), [], 0.0
    for spare in spare_cores:
        tuner.before(spare)
        if used and tuner.threads != used[-1]:
            tuner.changed(CHANGE_S)
            total += CHANGE_S
        used.append(tuner.threads)
        seconds = threaded_s if tuner.threads > 1 else single_s
        tuner.after(seconds, spare)
        total += seconds
    return used, total


def test_lone_runs_get_the_idle_cores_up_to_four():
    assert simulate([1] * 50)[0] == [1, 1] + [2] * 48
    assert simulate([15] * 5)[0][-1] == 4


def test_no_run_has_more_threads_than_there_are_cores_for_it():
    spare = [3] * 30 + [1] * 30 + [0] * 30 + [3, 0, 1] * 10
    used, _ = simulate(spare)
    assert all(threads <= 1 + cores for threads, cores in zip(used, spare, strict=True))
    assert {4, 2, 1} == set(used)


def test_a_run_of_under_a_millisecond_never_gets_threads():
    assert set(simulate([3] * 100, single_s=0.0005, threaded_s=0.0001)[0]) == {1}


def test_threads_that_lose_cost_little_and_come_back_once_they_win():
    tuner = ThreadTuner()
    assert simulate([1] * 10_000, threaded_s=0.023, tuner=tuner)[1] < 10_000 * 0.010 * 1.02
    assert simulate([1] * 5000, tuner=tuner)[0][-1] == 2


def test_no_rhythm_of_crowding_makes_changes_cost_more_than_a_little():
    for lone in range(1, 40):
        spare = ([1] * lone + [0]) * (2000 // lone)
        assert simulate(spare)[1] < len(spare) * 0.010 * 1.02


def test_a_worker_takes_threads_and_gives_them_back_with_the_same_answers(tmp_path):
    legacy = models.Legacy(256)
    legacy.output(legacy.conv(legacy.conv(legacy.conv(legacy.picture, 64, 3), 64, 3, 2), 4, quant=models.LOGITS))
    bundle = open_bundle("model", ModelSpec(file=str(legacy.save(tmp_path / "m")), task="segment", optimize=False))
    picture = tflite.picture("teal", boxes=[("orange", (0.2, 0.1, 0.7, 0.6))])
    code = "from inferd.runtimes import thread_tuner; thread_tuner._SHORTEST_S = 0"  # however quick this machine is
    with Worker(env=os.environ | at_startup(tmp_path, "inferd.worker", code)) as worker:
        worker.load(bundle)
        threads = psutil.Process(worker.process.pid).num_threads
        usual = threads()
        answers = [worker.ask(Run(bundle.id, Form.FILE, spare_cores=1), picture) for _ in range(3)]
        assert threads() > usual
        answers.append(worker.ask(Run(bundle.id, Form.FILE), picture))
        until(lambda: threads() == usual)
    close_bundle(bundle)
    assert {(done.status, result) for done, result in answers} == {("ok", answers[0][1])}
