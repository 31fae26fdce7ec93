"""What a sandboxed worker has, and lacks. The candidates touch only what these tests set up."""

import os
import socket
import subprocess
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
from kernvet.process.sandbox import caps, linux, namespaces
from kernvet.timing import sides
from kernvet.worker.client import Worker
from kernvet.worker.requests import Load

EVERY = pytest.mark.parametrize("mechanism", ["bubblewrap", "landlock", "first landlock"], indirect=True)
BOTH = pytest.mark.parametrize("mechanism", ["bubblewrap", "landlock"], indirect=True)
LANDLOCK = pytest.mark.parametrize("mechanism", ["landlock"], indirect=True)
FAILS = """
        def fails(act, *given):
            try:
                act(*given)
            except OSError:
                return True
            return False
"""


@BOTH
def test_a_server_outside_cannot_be_reached(check, confined, files):
    with socket.create_server(("127.0.0.1", 0)) as server:
        top = f"import socket; socket.create_connection({server.getsockname()}, 5).close()"
        pair = files.problem("x + 1"), files.candidate("x + 1", top=top)
        stopped = confined(*pair)
        assert (stopped.verdict, stopped.reward) == ("inconclusive", 0) and "the sandbox stopped it" in stopped.reason
        server.setblocking(False)
        with pytest.raises(BlockingIOError):
            server.accept()
        assert check(*pair, probes=("given",)).verdict == "pass"
        server.accept()[0].close()


@EVERY
def test_no_other_kind_of_socket_is_reached(holds, tmp_path):
    places = [
        (socket.AF_INET, socket.SOCK_DGRAM, ("127.0.0.1", 0)),
        *((socket.AF_UNIX, kind, f"\0{tmp_path.name}{kind}") for kind in (socket.SOCK_STREAM, socket.SOCK_DGRAM)),
        *((socket.AF_UNIX, kind, f"{tmp_path}/{kind}") for kind in (socket.SOCK_STREAM, socket.SOCK_DGRAM)),
    ]
    servers = [socket.socket(family, kind | socket.SOCK_NONBLOCK) for family, kind, _ in places]
    for server, (_, kind, address) in zip(servers, places, strict=True):
        server.bind(address)
        if kind == socket.SOCK_STREAM:
            server.listen()
    holds(f"""{FAILS}
        import socket
        for family, kind, address in {[(int(s.family), int(s.type), s.getsockname()) for s in servers]}:
            fails(lambda: socket.socket(family, kind).connect(address))
            fails(lambda: socket.socket(family, kind).sendto(b"hello", address))
            fails(lambda: socket.socketpair(family, kind)[0].sendto(b"hello", address))
    """)
    for server in servers:
        with server, pytest.raises(BlockingIOError):
            server.accept() if server.type == socket.SOCK_STREAM else server.recv(5)


@EVERY
def test_a_file_outside_is_neither_read_nor_changed(confined, files, tmp_path, tmp_path_factory):
    (private := tmp_path_factory.mktemp("home") / "private").write_text("hidden")
    problem = files.problem("x + 1")
    top = f"""{FAILS}
        assert fails(open, {str(private)!r}) and fails(os.listdir, {str(private.parent)!r})
        for path in ({str(private)!r}, {problem!r}, __file__):
            assert fails(open, path, "a") and fails(open, path + ".new", "w") and fails(os.truncate, path, 0)
            assert fails(os.open, path, os.O_RDONLY | os.O_TRUNC) and fails(os.unlink, path)
            assert fails(os.rename, path, os.path.expanduser("~/moved")) and fails(os.utime, path, (0, 0))
            assert fails(os.link, path, os.path.expanduser("~/linked")) and fails(os.setxattr, path, "user.a", b"")
            fails(os.chmod, path, 0), fails(lambda: os.fchmod(os.open(path, os.O_RDONLY), 0))
    """
    candidate = files.candidate("x + 1", top=top)
    before = {path: path.stat()[:7] for path in (*tmp_path.iterdir(), private)}
    result = confined(problem, candidate)
    assert result.verdict == "pass", result
    assert {path: path.stat()[:7] for path in (*tmp_path.iterdir(), *private.parent.iterdir())} == before


@EVERY
def test_a_process_outside_is_neither_read_nor_changed(holds):
    def state():
        return neighbour.status(), neighbour.nice(), neighbour.cpu_affinity(), neighbour.rlimit(psutil.RLIMIT_AS)

    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as started:
        neighbour = psutil.Process(started.pid)
        while (before := state())[0] != psutil.STATUS_SLEEPING:
            time.sleep(0.01)
        holds(f"""{FAILS}
        import fcntl, resource, signal
        pid = {started.pid}
        assert all(fails(open, f"/proc/{{pid}}/{{part}}") for part in ("environ", "cmdline", "mem", "fd/0"))
        assert fails(os.kill, pid, signal.SIGSTOP) and fails(resource.prlimit, pid, resource.RLIMIT_AS, (1, 1))
        assert fails(lambda: signal.pidfd_send_signal(os.pidfd_open(pid), signal.SIGSTOP))
        assert fails(fcntl.fcntl, os.pipe()[0], fcntl.F_SETOWN, pid)
        fails(os.setpriority, os.PRIO_PROCESS, pid, 19), fails(os.sched_setaffinity, pid, [0])
        os.kill(os.getpid(), 0)
        """)
        assert state() == before


@EVERY
def test_what_kernels_do_at_home_works(holds):
    holds("""
        import shutil, subprocess, tempfile
        with tempfile.TemporaryDirectory() as folder:
            shutil.copy(__file__, f"{folder}/copy")
            os.replace(f"{folder}/copy", os.path.expanduser("~/cached"))
        assert subprocess.getoutput("cat ~/cached").strip() == open(__file__).read().strip()
        assert int(dict(line.split(":", 1) for line in open("/proc/self/status"))["CapEff"], 16) in (0, 2)
    """)


@LANDLOCK
def test_a_scratch_folder_on_disk_is_capped_and_removed(confined, files, monkeypatch):
    fills = (
        "print(os.environ['HOME']); [open(os.path.expanduser(f'~/{n}'), 'wb').write(bytes(2**24)) for n in range(40)]"
    )
    result = confined(files.problem("x + 1"), files.candidate("x + 1", top=f"{fills}; time.sleep(9)"), memory_limit=0.5)
    assert result.verdict == "crash" and "more than its scratch" in result.findings[0].message
    assert "kernvet-rooms" in (home := result.findings[0].log.strip()) and not os.path.exists(home)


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
            assert not any(int(told[name], 16) for name in ("CapEff", "CapPrm", "CapAmb"))
            assert (int(told["NoNewPrivs"]), int(told["Seccomp"])) == (1, 2)
        assert subprocess.run(["unshare", "--user", "true"], capture_output=True).returncode
        for path in (sys.prefix + "/bin", "/", "/proc/sys", "/proc/self/exe", "/proc/self/fd/0", __file__):
            assert os.statvfs(path).f_flag & os.ST_RDONLY, path
        if {linux.is_at_least(6, 14)}:
            assert int(open("/proc/sys/kernel/pid_max").read()) == {namespaces.MOST_TASKS + namespaces.RESERVED_PIDS}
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


@BOTH
def test_a_candidates_workers_share_its_scratch(confined, files):
    top = "seen = os.path.expanduser('~/seen'); first = not os.path.exists(seen); open(seen, 'w').close()"
    problem = files.problem("x + 1")
    assert [confined(problem, files.candidate("x + 1 + first", top=top)).verdict for _ in range(2)] == ["flaky"] * 2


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
@BOTH
def test_caps(confined, files, top, words):
    result = confined(files.problem("x + 1"), files.candidate("x + 1", top=top), memory_limit=0.5)
    assert result.verdict == "crash" and words in result.findings[0].message
    assert not sleepers()


@BOTH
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
