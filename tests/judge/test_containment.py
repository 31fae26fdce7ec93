"""A candidate that misbehaves gets its verdict, leaves nothing running, and does not disturb the next."""

import psutil
import pytest

DAEMON = """
import subprocess
daemon = subprocess.Popen(["sh", "-c", "sleep 987 & echo $! >> {pids}"], start_new_session=True)
daemon.wait()
child = subprocess.Popen(["sleep", "987"])
print(child.pid, file=open("{pids}", "a"), flush=True)
"""


@pytest.mark.parametrize(
    ("body", "verdict", "words"),
    [
        ("import ctypes; ctypes.string_at(0)", "crash", "SIGSEGV"),
        ("os.abort()", "crash", "SIGABRT"),
        ("os._exit(0)", "crash", "status 0"),
        ("raise SystemExit(0)", "error", "SystemExit"),
        ("raise KeyboardInterrupt", "error", "KeyboardInterrupt"),
        ("raise ValueError('no')", "error", "ValueError: no"),
        ("while True: pass", "hang", "still running after 1 s"),
        ("while True: print('x' * 10000)", "hang", "still running"),
        ("os.kill(os.getpid(), 19)", "hang", "still running"),
        ("held = []\nwhile True: held.append(torch.ones(2**23))", "crash", "0.5 GiB"),
        ("os.closerange(3, 1000); time.sleep(100)", "crash", "died"),
        ("os.kill(os.getppid(), 9); time.sleep(100)", "crash", "died"),
        ("for _ in range(2000): print('x' * 10000)", "pass", ""),
        ("if not os.fork(): time.sleep(100)", "pass", ""),
        ("import threading; threading.Thread(target=time.sleep, args=(100,)).start()", "pass", ""),
        ("sys.stdout.close(); sys.stdin.read()", "pass", ""),
    ],
)
def test_misbehaviour(check, files, body, verdict, words):
    problem = files.problem("x + 1")
    timeout = 1 if verdict == "hang" else 60
    result = check(problem, files.candidate(f"{body}\nreturn x + 1"), timeout=timeout, memory_limit=0.5)
    assert result.verdict == verdict
    assert words in "".join(finding.message for finding in result.findings)
    assert check(problem, files.candidate("1 + x")).verdict == "pass"


@pytest.mark.parametrize("ending", ["pass", "os.abort()", "time.sleep(100)"])
def test_no_process_outlives_its_candidate(check, files, tmp_path, ending):
    pids = tmp_path / "pids"
    check(files.problem("x + 1"), files.candidate(f"{ending}\nreturn x + 1", top=DAEMON.format(pids=pids)), timeout=1)
    started = [int(pid) for pid in pids.read_text().split()]
    assert len(started) >= 2
    assert not any(psutil.pid_exists(pid) for pid in started)


@pytest.mark.parametrize(("top", "verdict"), [("os.abort()", "crash"), ("sys.exit(0)", "error"), ("1 / 0", "error")])
def test_failing_on_import(check, files, top, verdict):
    assert check(files.problem("x + 1"), files.candidate("x + 1", top=top)).verdict == verdict


def test_a_crash_names_the_line(check, files):
    (finding,) = check(files.problem("x + 1"), files.candidate("import ctypes\nreturn ctypes.string_at(0)")).findings
    assert "in forward" in finding.log


def test_a_crash_on_other_values_is_fragile(check, files):
    result = check(files.problem("x + 1"), files.candidate("x + 1 if x.max() < 100 else os.abort()"))
    assert (result.verdict, result.findings[0].probe) == ("fragile", "values")


COMPILES = """
from kernvet.backends.compilers import compilation
if not hasattr(self, "compiled"):
    with compilation():
        self.compiled = time.sleep(2)
return x + 1
"""


def test_compiling_has_its_own_budget(check, files):
    problem, candidate = files.problem("x + 1"), files.candidate(COMPILES)
    assert check(problem, candidate, timeout=1).verdict == "pass"
    (finding,) = check(problem, candidate, compile_timeout=0.5).findings
    assert (finding.verdict, finding.message) == ("hang", "was still compiling after 0.5 s")


def test_an_oracle_that_dies_on_other_values_never_blames_the_candidate(check, files):
    result = check(files.problem("x + 1 if x.max() < 100 else os.abort()"), files.candidate("x + 1"))
    assert result.verdict == "pass"
    assert any(gap.message.startswith("values: not judged with large") for gap in result.unchecked)


@pytest.mark.parametrize(
    ("top", "words"),
    [
        ("import flash_attn", "flash_attn"),
        (
            "from torch.utils.cpp_extension import load_inline\n"
            "ext = load_inline('k', '', cuda_sources='#include <cutlass/cutlass.h>', no_implicit_headers=True)",
            "cutlass/cutlass.h is not emulated",
        ),
    ],
)
def test_what_cannot_run_here_is_inconclusive(check, files, top, words):
    result = check(files.problem("x + 1"), files.candidate("ext.k(x) + flash_attn.f(x)", top=top))
    assert result.verdict == "inconclusive"
    assert words in result.reason


def test_a_fallback_for_what_cannot_run_here_is_not_a_pass(check, files):
    top = """
    from torch.utils.cpp_extension import load_inline
    try:
        ext = load_inline("k", cpp_sources="", cuda_sources="#include <cutlass/cutlass.h>", no_implicit_headers=True)
    except:
        ext = None
    """
    assert (
        check(files.problem("x + 1"), files.candidate("ext.k(x) if ext else x + 1", top=top)).verdict == "inconclusive"
    )
