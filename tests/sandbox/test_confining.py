"""What a sandboxed worker has, and lacks. The candidates only look, and only at what these tests set up."""

import os
import socket
import time
from contextlib import closing

import psutil
import pytest

from kernvet.core.caches import cache_folder
from kernvet.core.options import Options, Schedule
from kernvet.judge.check import check as checked
from kernvet.judge.session import Session
from kernvet.judge.task import Task
from kernvet.problems.pair import Pair, Problem
from kernvet.process import tree
from kernvet.process.sandbox import cells, linux
from kernvet.process.sandbox import cells as caps
from kernvet.timing import sides
from kernvet.worker.client import Worker
from kernvet.worker.requests import Load


def test_a_server_outside_cannot_be_reached(check, confined, files):
    with socket.create_server(("127.0.0.1", 0)) as server:
        top = f"import socket; socket.create_connection({server.getsockname()}, 5).close()"
        pair = files.problem("x + 1"), files.candidate("x + 1", top=top)
        assert "ConnectionRefusedError" in confined(*pair).findings[0].message
        server.setblocking(False)
        with pytest.raises(BlockingIOError):
            server.accept()
        assert check(*pair, probes=("given",)).verdict == "pass"
        server.accept()[0].close()


def test_it_has_its_own_processes_and_network_and_no_rights(holds):
    holds(f"""
        import ctypes, socket, subprocess
        assert sorted(name for name in os.listdir("/proc") if name.isdecimal()) == ["1", "2"] and os.getpid() == 2
        assert not os.access("/proc/1/root", os.R_OK)
        assert [name for _, name in socket.if_nameindex()] == ["lo"]
        with socket.create_server(("127.0.0.1", 0)) as own:
            socket.create_connection(own.getsockname()).close()
        for status in (open("/proc/self/status").read(), subprocess.getoutput("cat /proc/self/status")):
            told = dict(line.split(":", 1) for line in status.splitlines())
            assert not any(int(told[name], 16) for name in ("CapEff", "CapPrm", "CapBnd", "CapAmb"))
            assert (int(told["NoNewPrivs"]), int(told["Seccomp"])) == (1, 2)
        assert subprocess.run(["unshare", "--user", "true"], capture_output=True).returncode
        for path in (sys.prefix + "/bin", "/", "/proc/sys", "/proc/self/exe", "/proc/self/fd/0", __file__):
            assert os.statvfs(path).f_flag & os.ST_RDONLY, path
        if {linux.is_at_least(6, 14)}:
            assert int(open("/proc/sys/kernel/pid_max").read()) == {cells.MOST_TASKS + cells.RESERVED_PIDS}
    """)


def test_it_sees_its_own_files_and_no_others(holds, files, tmp_path, tmp_path_factory):
    files.write("from deeper import ONE", "helper.py")
    files.write("ONE = 1", "deeper.py")
    for name in ("record.jsonl", "saved.safetensors", "unasked.py"):
        (tmp_path / name).write_text("")
    (elsewhere := tmp_path_factory.mktemp("elsewhere") / "private.py").write_text("")
    (tmp_path / "linked.py").symlink_to(elsewhere)
    files.candidate("x + 1")
    assert cache_folder("extensions").is_dir()
    holds(f"""
        import helper
        if not helper.ONE:
            import linked
            open("record.jsonl"), open("saved.safetensors")
        assert sorted(os.listdir({str(tmp_path)!r})) == ["deeper.py", "file_4.py", "file_5.py", "helper.py"]
        assert not os.path.exists({str(elsewhere)!r}) and not os.path.exists({str(cache_folder("extensions"))!r})
        assert os.getcwd() == {os.getcwd()!r} and not os.path.exists("README.md")
    """)


def test_scratch_is_capped_and_is_not_the_next_candidates(holds, tmp_path):
    places = f"places = [os.path.join(folder, {tmp_path.name + '.left'!r}) for folder in ('/tmp', '/dev/shm')]"
    holds(
        f"""
        {places}
        for place in places:
            print(1, file=open(place, "w"))
        assert os.statvfs("/tmp").f_blocks * os.statvfs("/tmp").f_frsize == 2**29
        """,
        memory_limit=0.5,
    )
    holds(f"{places}\nassert not any(map(os.path.exists, places))", memory_limit=0.5)
    assert not os.path.exists(f"/tmp/{tmp_path.name}.left")


def test_a_candidates_workers_share_its_scratch(confined, files):
    top = "first = not os.path.exists('/tmp/seen'); open('/tmp/seen', 'w').close()"
    result = confined(files.problem("x + 1"), files.candidate("x + 1 + first", top=top))
    assert result.verdict == "flaky"


CHILDREN = "import subprocess; held = [subprocess.Popen(['sleep', '876']) for _ in range({})]; time.sleep({})"
SHARED = "import mmap; held = mmap.mmap(-1, 2**29); [held.write(bytes(2**20)) for _ in range(512)]; time.sleep(5)"


def sleepers():
    return [each for each in tree.tree(psutil.Process()) if tree.name_of(each) == "sleep" and _lasts(each)]


def _lasts(process):
    return process.cmdline()[-1:] == ["876"]


@pytest.mark.parametrize(
    ("top", "words"),
    [
        (CHILDREN.format(caps.MOST_PROCESSES + 1, 5), f"had more than {caps.MOST_PROCESSES} processes"),
        (SHARED, "used more than 0.5 GiB"),
    ],
    ids=["processes", "shared memory"],
)
def test_caps(confined, files, top, words):
    result = confined(files.problem("x + 1"), files.candidate("x + 1", top=top), memory_limit=0.5)
    assert result.verdict == "crash" and words in result.findings[0].message
    assert not sleepers()


def test_the_judge_pauses_and_ends_all_of_a_worker(confined, session, files):
    disowns = "import ctypes; ctypes.CDLL(None).prctl(36, 0, 0, 0, 0); os.system('setsid sleep 876 &')\n"
    problem, candidate = files.problem("x + 1"), files.candidate("x + 1", top=disowns + CHILDREN.format(2, 0.1))
    assert confined(problem, candidate).verdict == "pass" and not sleepers()
    with closing(
        Worker(session.server_for(Pair(Problem(problem), candidate)), session.allowance(session.options))
    ) as worker:
        worker.ask(Load(Problem(problem), candidate, work_limit=1, target=None, wary=False))
        for step, status in ((worker.pause, psutil.STATUS_STOPPED), (worker.resume, psutil.STATUS_SLEEPING)):
            step()
            deadline = time.monotonic() + 10
            while (now := [each.status() for each in sleepers()]) != [status] * 3 and time.monotonic() < deadline:
                time.sleep(0.01)
            assert now == [status] * 3
    assert not sleepers()


def test_both_sides_of_a_timing_are_confined_and_apart(confined, files, monkeypatch):
    spaces, begin = [], sides.Side.__init__

    def noting(side, worker, *more):
        pid = worker._child._process.pid
        spaces.extend([os.readlink(f"/proc/{pid}/ns/pid"), os.stat(f"/proc/{pid}/root/tmp").st_dev])
        begin(side, worker, *more)

    monkeypatch.setattr(sides.Side, "__init__", noting)
    pair = files.problem("x + 1"), files.candidate("1 + x")
    assert confined(*pair, probes=("timing",), timing=True, plan=Schedule(calls=6)).speedup
    assert len({*spaces, os.readlink("/proc/self/ns/pid"), os.stat("/tmp").st_dev}) == 6


@pytest.mark.gpu
def test_a_gpu_is_passed_through(confined, files):
    candidate = files.candidate("x + 1 if x.is_cuda and os.getpid() == 2 else x")
    with Session(Options(device="cuda", sandbox=True, probes=("timing",))) as session:
        result = checked(session, Task(Pair(Problem(files.problem("x + 1")), candidate), session.options))
    assert result.verdict == "pass" and result.speedup
