"""One child process notes, at each step, whether the compile phase is open."""

import json
import subprocess
import sys

import pytest

SCRIPT = """
import contextlib, importlib.util, json, pathlib, sys, threading, torch
from kernvet.backends import compilers, cpp
open_phases, inside = [], {}

@contextlib.contextmanager
def phase():
    open_phases.append(1)
    try:
        yield
    finally:
        open_phases.pop()

def note(step):
    inside[step] = bool(open_phases)

class Spy:
    def find_spec(self, name, path, target=None):
        if name == "torch._dynamo.convert_frame":
            note("importing dynamo")

compilers.install(phase)
cpp.install("cpu")
assert not {"torch._dynamo", "torch._inductor", "torch.utils.cpp_extension", "triton"} & set(sys.modules)
sys.meta_path.insert(0, Spy())

def backend(graph, inputs):
    note("compiling a graph")
    return lambda *args: (note("running a graph"), graph(*args))[1]

thread = threading.Thread(target=lambda: torch.compile(lambda x: x + 1, backend=backend)(torch.ones(1)))
thread.start()
thread.join()

from torch.utils import cpp_extension

def build(*args, **kwargs):
    note("building C++")
    raise RuntimeError

cpp_extension.get_cxx_compiler = lambda: sys.executable
cpp_extension._write_ninja_file_and_build_library = build
with contextlib.suppress(RuntimeError):
    cpp_extension.load_inline("unbuilt", "")
note("after a failed build")

if importlib.util.find_spec("triton"):
    import triton

    class Witness:
        def __getattr__(self, name):
            note(self.step)
            raise RuntimeError

    for step, call in {
        "compiling Triton": lambda witness: triton.JITFunction._do_compile(witness, *[None] * 7),
        "tuning Triton": lambda witness: triton.runtime.Autotuner._bench(witness, config=witness),
    }.items():
        Witness.step = step
        with contextlib.suppress(RuntimeError):
            call(Witness())
print(json.dumps(inside))
"""
INSIDE = {
    "importing dynamo": True,
    "compiling a graph": True,
    "running a graph": False,
    "building C++": True,
    "after a failed build": False,
    "compiling Triton": True,
    "tuning Triton": True,
}


@pytest.fixture(scope="module")
def inside(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
        patch.delenv("TRITON_INTERPRET", raising=False)
        child = subprocess.run([sys.executable, "-c", SCRIPT], capture_output=True, text=True)
    assert child.returncode == 0, child.stderr
    return json.loads(child.stdout.splitlines()[-1])


@pytest.mark.parametrize("step", INSIDE)
def test_only_compiling_is_inside_the_phase(inside, step):
    if "Triton" in step:
        pytest.importorskip("triton")
    assert inside[step] is INSIDE[step]
