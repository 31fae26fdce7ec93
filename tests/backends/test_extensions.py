"""Real builds of tiny sources that include none of torch's headers, in child processes."""

import json
import os
import shutil
import subprocess
import sys

import pytest

from kernvet.backends import cpp

pytestmark = pytest.mark.skipif(shutil.which("c++") is None, reason="needs a C++ compiler")

SETUP = """
import ctypes, json, os, pathlib, signal, sys
from kernvet.backends import cpp
cpp.install("cpu")
assert "torch.utils.cpp_extension" not in sys.modules
from torch.utils import cpp_extension

builds, build = [], cpp_extension._run_ninja_build
cpp_extension._run_ninja_build = lambda *args, **kwargs: (builds.append(1), build(*args, **kwargs))

def inline(body, **options):
    source = 'extern "C" int answer() { return %s; }' % body
    path = cpp_extension.load_inline("same", [source], is_python_module=False, no_implicit_headers=True, **options)
    return ctypes.CDLL(path).answer()

def from_files(folder, value):
    os.mkdir(folder)
    pathlib.Path(folder, "value.h").write_text(f"#define VALUE {value}")
    pathlib.Path(folder, "a.cpp").write_text('#include "value.h"\\nextern "C" int answer() { return VALUE; }')
    return ctypes.CDLL(cpp_extension.load("same", f"{folder}/a.cpp", is_python_module=False)).answer()

def outcome(call):
    builds.clear()
    try:
        return [eval(call), len(builds)]
    except BaseException as error:
        return [type(error).__name__, len(builds)]
"""
# Each call, in order, with what it gives and how many builds it takes.
CALLS = {
    "inline(1)": [1, 1],
    "inline(2)": [2, 1],
    "inline(1, verbose=True)": [1, 0],
    "inline('N', extra_cflags=['-DN=3'])": [3, 1],
    "inline('N', extra_cflags=['-DN=4'])": [4, 1],
    "from_files('first', 5)": [5, 1],
    "from_files('other_header', 6)": [6, 1],
    "from_files('moved', 5)": [5, 0],
    "inline('undeclared')": ["RuntimeError", 1],
    "inline('1 /* __global__ */')": [1, 1],
    "inline(1, cuda_sources='void f();')": [1, 0],
    "inline(1, sycl_sources='void f();')": ["NotEmulated", 0],
    "inline('1;\\n#include <cutlass/cutlass.h>\\n')": ["NotEmulated", 0],
    "inline('1;\\n#if 1\\n#include <cuda_absent.h>\\n#endif\\n')": ["NotEmulated", 1],
    "cpp_extension.load('k', ['kernel.hip'])": ["NotEmulated", 0],
}
KILLED_THEN_TWO_AT_ONCE = """
def child(work):
    if (pid := os.fork()) == 0:
        os._exit(work())
    return pid

def killed():
    cpp_extension._run_ninja_build = lambda *args, **kwargs: os.kill(os.getpid(), signal.SIGKILL)
    return inline(7)

def both():
    answer, built = outcome("inline(7)")
    return answer * 10 + built

def status(pid):
    return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])

outcomes["killed"] = status(child(killed))
outcomes["together"] = sorted(map(status, [child(both), child(both)]))
print(json.dumps(outcomes))
"""


@pytest.fixture(scope="module")
def outcomes(tmp_path_factory):
    folder = tmp_path_factory.mktemp("extensions")
    script = f"{SETUP}\noutcomes = {{call: outcome(call) for call in {list(CALLS)}}}\n{KILLED_THEN_TWO_AT_ONCE}"
    path = os.pathsep.join([os.path.dirname(shutil.which("c++")), os.defpath])  # as in a venv that is not activated
    environment = os.environ | {"XDG_CACHE_HOME": str(folder), "PATH": path}
    child = subprocess.run([sys.executable, "-c", script], cwd=folder, env=environment, capture_output=True, text=True)
    assert child.returncode == 0, child.stderr
    return json.loads(child.stdout.splitlines()[-1])


@pytest.mark.parametrize("call", CALLS)
def test_call_gives_its_own_binary_and_builds_only_what_is_new(outcomes, call):
    assert outcomes[call] == CALLS[call]


def test_after_a_killed_build_two_processes_share_one_new_build(outcomes):
    assert outcomes["killed"] == -9
    assert outcomes["together"] == [70, 71]


@pytest.mark.parametrize(
    ("option", "flags", "name"),
    [
        ("extra_cflags", ["-I", "{}"], "value.h"),
        ("extra_cflags", ["-O2 -I{}"], "value.h"),
        ("extra_cflags", ["-isystem", "{}"], "value.h"),
        ("extra_cflags", ["-include", "{}/ahead.h"], "ahead.h"),
        ("extra_cuda_cflags", ["-I{}"], "value.h"),
        ("extra_cuda_cflags", ["--include-path={}"], "value.h"),
        ("extra_ldflags", ["{}/part.o"], "part.o"),
        ("extra_ldflags", ["-L{}", "-lpart"], "libpart.a"),
    ],
)
def test_an_edit_to_a_file_that_a_flag_leads_to_makes_a_new_build(tmp_path, option, flags, name):
    arguments = {"cpp_sources": '#include "value.h"', option: [flag.format(tmp_path) for flag in flags]}

    def key(content):
        (tmp_path / name).write_text(content)
        return cpp._key(arguments, list(cpp._texts(arguments)), "cpu")

    assert key("1") == key("1") != key("2")
