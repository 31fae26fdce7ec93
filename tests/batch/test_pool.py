"""The pool and the turns, with jobs that judge nothing."""

import sys
import threading
from collections import Counter
from concurrent.futures import CancelledError, Future, wait
from functools import partial

import pytest

from kernvet.batch import cluster, local
from kernvet.batch.executor import DeviceLost, Executor, Lost, Submission, Turns
from kernvet.batch.local import places
from kernvet.batch.pool import MOST_LOSSES, Pool, Waiting
from kernvet.core.options import Options
from kernvet.core.result import BadInput, Code
from kernvet.judge import session as sessions
from kernvet.judge.account import unjudged
from kernvet.problems.pair import Pair, Problem

PATIENCE = 60


def task(name, **more):
    """The first letter is its problem."""
    return Submission(Pair(Problem(name[0]), name), **more)


class Scripted:
    def __init__(self, number, act, start):
        self.number, self.act, self.start, self.closed = number, act, partial(start, number), threading.Event()

    def judge(self, task):
        self.act(self, task.pair.candidate)
        return unjudged(task.pair, Code.MACHINE, f"job {self.number}")

    build = judge

    def close(self):
        self.closed.set()


def jobs(count, act=lambda job, name: None, start=lambda number: None):
    return [partial(Scripted, number, act, start) for number in range(count)]


def submit(pool, names, **more):
    futures = {name: Future() for name in names}
    pool.submit((task(name, **more), future) for name, future in futures.items())
    return futures


def reasons(futures):
    return {name: future.result(PATIENCE).reason for name, future in futures.items()}


def test_a_problem_stays_with_its_job_until_another_has_nothing_left():
    waiting = Waiting()
    for name in ["a1", "a2", "a3", "a4", "a5", "b1", "b2", "c1"]:
        waiting.add(task(name), Future())
    taken = [waiting.take(job).task.pair.candidate for job in [0, 1, 0, 1, 1, 1, 0, 1]]
    assert taken == ["a1", "b1", "a2", "b2", "c1", "a3", "a4", "a5"]


def test_a_problem_that_keeps_coming_starves_no_other():
    waiting, taken = Waiting(), []
    for name in ["a0", "a1", "b0"]:
        waiting.add(task(name), Future())
    for number in range(2, 6):
        taken.append(waiting.take(0).task.pair.candidate)
        waiting.add(task(f"a{number}"), Future())
    assert taken == ["a0", "a1", "b0", "a2"]


def test_one_problem_uses_every_job():
    together = threading.Barrier(3, timeout=PATIENCE)
    with Pool(Executor(jobs(3, lambda job, name: together.wait()))) as pool:
        told = reasons(submit(pool, [f"a{number}" for number in range(6)]))
    assert Counter(told.values()) == {"job 0": 2, "job 1": 2, "job 2": 2}


@pytest.mark.parametrize("error", [Lost("gone"), KeyError("ours")])
def test_a_lost_job_is_replaced_and_its_candidate_never_blamed(error):
    tries = Counter()

    def act(job, name):
        tries[name] += 1
        if name == "a-always" or (name == "a-once" and tries[name] == 1):
            raise error

    with Pool(Executor(jobs(1, act))) as pool:
        told = reasons(submit(pool, ["a-once", "a-always", "a-never"]))
    assert tries == {"a-once": 2, "a-always": MOST_LOSSES, "a-never": 1}
    assert told["a-once"] == told["a-never"] == "job 0"
    assert told["a-always"].startswith("kernvet could not finish")


def test_a_dead_device_costs_its_own_result_and_the_last_one_the_rest():
    dead, warnings = set(), []

    def act(job, name):
        if "fatal" in name:
            dead.add(job.number)
            raise DeviceLost("it fell off the bus")

    def start(number):
        if number in dead:
            raise BadInput(f"device {number} does not work")

    with Pool(Executor(jobs(2, act, start)), warnings.append) as pool:
        assert reasons(submit(pool, ["a-fatal"])) == {"a-fatal": "kernvet could not finish it: it fell off the bus"}
        (first,) = dead
        assert set(reasons(submit(pool, ["a1", "a2", "b1"])).values()) == {f"job {1 - first}"}
        with pytest.raises(BadInput, match="No job is left"):
            submit(pool, ["c-fatal", "c1"])["c1"].result(PATIENCE)
        with pytest.raises(BadInput, match="No job is left"):
            submit(pool, ["d1"])
    assert len(warnings) == 1


def test_a_future_that_cannot_take_its_result_ends_and_the_job_goes_on():
    class Faulty(Future):
        def set_result(self, result):
            raise KeyError("ours")

    with Pool(Executor(jobs(1))) as pool:
        pool.submit([(task("a1"), faulty := Faulty())])
        assert isinstance(faulty.exception(PATIENCE), KeyError)
        (leaving := Future()).add_done_callback(lambda future: sys.exit())
        pool.submit([(task("a2"), leaving)])
        assert reasons(submit(pool, ["a3"])) == {"a3": "job 0"}


def test_closing_ends_every_future():
    running = threading.Event()

    def act(job, name):
        running.set()
        job.closed.wait(PATIENCE)
        raise Lost("closed")

    with Pool(Executor(jobs(1, act))) as pool:
        futures = submit(pool, ["a1", "a2", "a3"])
        assert running.wait(PATIENCE) and futures["a2"].cancel()
    assert not wait(futures.values(), 0).not_done
    for future in futures.values():
        with pytest.raises(CancelledError):
            future.result()


def test_extensions_are_built_while_an_earlier_candidate_is_judged():
    built, judging, ahead = [], threading.Event(), threading.Event()

    def judge(job, name):
        judging.set()
        assert ahead.wait(PATIENCE)

    with Pool(Executor(jobs(1, judge), jobs(1, lambda job, name: (built.append(name), ahead.set())))) as pool:
        futures = submit(pool, ["a1", "a2"])
        assert judging.wait(PATIENCE)
        assert set(reasons(futures | submit(pool, ["a3"], builds=True)).values()) == {"job 0"}
    assert built == ["a3"]


def test_each_gpu_gets_a_job_that_sees_it_alone():
    def seen(*args, variable="CUDA_VISIBLE_DEVICES"):
        return [(device, environment.get(variable)) for device, environment in places(*args)]

    assert seen("cuda", 3, None, {}) == [("cuda", "0"), ("cuda", "1"), ("cuda", "2")]
    assert seen("cuda", 2, 3, {"CUDA_VISIBLE_DEVICES": "5, GPU-ab"}) == [
        ("cuda", "5"),
        ("cuda", "GPU-ab"),
        ("cuda", "5"),
    ]
    hip = "HIP_VISIBLE_DEVICES"
    assert seen("cuda", 2, None, {hip: "2,3"}, variable=hip) == [("cuda", "2"), ("cuda", "3")]
    assert seen("cuda:1", 4, 2, {}) == [("cuda:1", None)] * 2
    assert seen("npu", 2, None, {}) == [("npu:0", None), ("npu:1", None)]
    assert seen("cpu", 1, 3, {}) == [("cpu", None)] * 3


def test_eight_gpus_get_many_builders(monkeypatch):
    monkeypatch.setattr(local, "cores", lambda: 96)
    monkeypatch.setattr(local, "machine_memory", lambda: 2**40)
    assert [local.builders(*machine) for machine in (("cuda", 8), ("cuda", 1), ("cpu", 8))] == [48, 6, 1]


def test_a_ray_actor_on_a_gpu_has_threads_and_sees_its_own(monkeypatch):
    monkeypatch.setattr(cluster, "cores", lambda: 96)
    inherited = {"OMP_NUM_THREADS": "1", "RAY_EXPERIMENTAL_NOSET_CUDA_VISIBLE_DEVICES": "1"}
    assert cluster.on_a_gpu(inherited, [5], 8) == inherited | {"OMP_NUM_THREADS": "12", "CUDA_VISIBLE_DEVICES": "5"}
    assert cluster.on_a_gpu({"OMP_NUM_THREADS": "3"}, [5], 8) == {"OMP_NUM_THREADS": "3"}


def test_jobs_share_out_the_hosts_memory(monkeypatch):
    monkeypatch.setattr(sessions, "machine_memory", lambda: 2**40)
    options = Options(device="cuda")
    limits = [sessions.Session(options, jobs=jobs).allowance(options).memory_bytes for jobs in (1, 8, 1000)]
    assert limits == [2**39, 2**36, 2**34]


def test_no_case_runs_on_a_device_while_a_job_times_on_it(tmp_path):
    busy, overlaps, timings = set(), [], []

    def work(number):
        turns = Turns(str(tmp_path), "cuda:0")
        for _ in range(30):
            with turns.sharing():
                for _ in range(3):
                    turns.give_way()
                    busy.add(number)
                    threading.Event().wait(0.0005)
                    busy.remove(number)
                with turns.alone():
                    timings.append(number)
                    threading.Event().wait(0.0005)
                    overlaps.extend([*busy, *{timings[-1]} - {number}])

    with Turns(str(tmp_path), "cuda:1").sharing():  # another device holds nobody up
        threads = [threading.Thread(target=work, args=(number,), daemon=True) for number in range(3)]
        for step in (threading.Thread.start, lambda thread: thread.join(PATIENCE)):
            list(map(step, threads))
    assert (len(timings), overlaps) == (90, [])


def test_a_timing_that_raises_gives_the_device_back(tmp_path):
    ours, theirs = (Turns(str(tmp_path), "cuda:0") for _ in range(2))
    with ours.sharing():
        with pytest.raises(ZeroDivisionError), ours.alone():
            raise ZeroDivisionError
        other = threading.Thread(target=theirs.sharing().__enter__, daemon=True)
        other.start()
        other.join(PATIENCE)
        assert not other.is_alive()
