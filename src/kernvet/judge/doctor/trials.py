"""Judges a right candidate of each kind, as `check` would judge a user's."""

from dataclasses import dataclass, replace
from pathlib import Path

from kernvet.judge.doctor.found import JUDGING, Ability
from kernvet.judge.session import Session
from kernvet.problems.pair import Pair, Problem
from kernvet.results import BadInput, Verdict

MODEL = "import torch\n{}\n\nclass {}(torch.nn.Module):\n    def forward(self, x):\n        return {}\n"
PROBLEM = MODEL.format("def get_inputs():\n    return [torch.randn(16)]", "Model", "2 * x")
TRITON = """
import triton
import triton.language as tl

@triton.jit
def twice(x, y):
    tl.store(y + tl.arange(0, 16), 2 * tl.load(x + tl.arange(0, 16)))

def launch(x):
    y = torch.empty_like(x)
    twice[(1,)](x, y)
    return y
"""
# Without torch's headers, which take a minute to compile.
EXTENSION = """
from torch.utils.cpp_extension import load_inline

MODULE = '''#include <Python.h>
extern "C" long two();
static PyObject *call(PyObject *, PyObject *) { return PyLong_FromLong(two()); }
static PyMethodDef methods[] = {{"two", call, METH_NOARGS, nullptr}, {}};
static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "doctor", nullptr, -1, methods};
PyMODINIT_FUNC PyInit_doctor() { return PyModule_Create(&definition); }'''
built = load_inline("doctor", %s, no_implicit_headers=True)
"""
CPP = EXTENSION % """[MODULE, 'extern "C" long two() { return 2; }']"""
KERNEL = """#include <cuda_runtime.h>
__global__ void idle() {}
extern "C" long two() { idle<<<1, 1>>>(); return cudaGetLastError() == cudaSuccess ? 2 : 0; }"""
CUDA = EXTENSION % f"[MODULE], [{KERNEL!r}]"


@dataclass(frozen=True)
class Sample:
    top: str
    forward: str
    remedy: str
    probe: str = "given"


SAMPLES = {
    JUDGING: Sample("", "x + x", "Install torch and kernvet again, in a new environment."),
    "triton": Sample(
        TRITON,
        "launch(x)",
        "Install the Triton that goes with this torch. On a GPU it also needs a C compiler and Python's headers.",
        "compile",
    ),
    "c++": Sample(
        CPP, "built.two() * x", "It needs a compiler, Python's headers and ninja: apt install g++ python3-dev"
    ),
    "cuda": Sample(CUDA, "built.two() * x", "Install the toolkit that this torch was built for, and set CUDA_HOME."),
    "graphs": Sample("", "x + x", "Leave out --graph.", "graph"),
}


def tried(session: Session, folder: Path, name: str, summary: str) -> Ability:
    """`summary` is what a pass means."""
    sample, problem, candidate = SAMPLES[name], folder / "problem.py", folder / f"{name}_sample.py"
    problem.write_text(PROBLEM)
    candidate.write_text(MODEL.format(sample.top, "ModelNew", sample.forward))
    settings = session.settings
    session.settings = replace(settings, probes=(sample.probe,), first_failure=True)
    try:
        result = session.check(Pair(Problem(str(problem)), str(candidate)))
    except BadInput as error:
        return Ability(name, False, str(error), sample.remedy)
    finally:
        session.settings = settings
    if result.verdict is Verdict.PASS:
        return Ability(name, True, summary)
    why = f"a right kernel is {result.verdict}: {result.findings[0].message}" if result.findings else result.reason
    return Ability(name, False, why or result.verdict, sample.remedy)
