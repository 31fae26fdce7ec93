import json
import shutil

import pytest
import torch
from safetensors.torch import save_file

from kernvet.core.result import BadInput
from kernvet.problems.definitions import definition, search
from kernvet.problems.definitions import source as draws
from kernvet.problems.definitions.workloads import Workload
from kernvet.problems.pair import Problem

TRITON = """
import triton
import triton.language as tl

@triton.jit
def scaled(x, y, sums, scale, COLS: tl.constexpr):
    at = tl.program_id(0) * COLS + tl.arange(0, COLS)
    row = tl.load(x + at) * scale
    tl.store(y + at, row)
    tl.store(sums + tl.program_id(0), tl.sum(row))
"""
LAUNCH = """
from ..kernels import scaled
import widths

def run(x, scale, y, sums):
    assert x.is_cuda and y.is_cuda
    scaled[(len(x),)](x, y, sums, scale, widths.COLS)
"""
MODULE = """
import torch

class ModelNew(torch.nn.Module):
    def __init__(self):
        super(ModelNew, self).__init__()

    def forward(self, x, scale):
        return {"sums": (x * scale).sum(-1), "y": x * scale, "spare": None}
"""
CUSTOM = """
import torch

def make(given, device):
    return {"x": torch.rand(given["rows"], given["cols"], device=device) + given["scale"]}

def run(x, scale):
    return x.log(), x.sum(-1)
"""


def test_a_triton_solution_in_several_files_passes(data, judge):
    sources = {"src/main.py": LAUNCH, "kernels.py": TRITON, "widths.py": "COLS = 16"}
    result = judge(data.definition(), data.solution(sources, languages=["triton"]), "work", require_kernel=True)
    assert (result.verdict, result.interpreted, result.allclose) == ("pass", True, True)
    assert (result.workload, result.config, result.work.kernels) == ("first", {"rows": 6}, {"scaled": 1})


def test_outputs_that_are_passed_in_hold_poison(data, judge):
    result = judge(data.definition(), data.solution(data.WRITES.replace("sums.copy_", "sums.add_")))
    (finding,) = result.findings
    assert (result.verdict, result.allclose) == ("wrong", False)
    assert [mismatch.output for mismatch in finding.mismatches] == ["output['sums']"]


def test_var_axes_are_sizes_within_the_constraints_and_outputs_follow_them(data, judge):
    path = data.definition(constraints=["rows % 2 == 0", "rows < 40", "x.shape[1] == cols"])
    even = data.WRITES.replace("    sums.copy_(y.sum(-1))", "    sums.copy_(y.view(-1, 2, 16).sum(-1).flatten())")
    result = judge(path, data.solution(even), "sizes", "repeat")
    assert (result.verdict, result.refusals) == ("pass", 0)
    assert {probe.probe for probe in result.probes if probe.status == "ok"} == {"given", "sizes", "repeat"}
    short = judge(path, data.solution(data.WRITES + "    sums[6:] = 0\n"), "sizes", first_failure=True)
    assert (short.verdict, short.allclose) == ("fragile", True)


def test_a_python_file_may_define_run_in_either_style_or_a_model(data, judge):
    path = data.definition()
    for text in (data.REFERENCE, data.WRITES, MODULE):
        assert judge(path, data.write("candidate.py", text)).verdict == "pass"
    (finding,) = judge(path, data.write("candidate.py", "import torch")).findings  # it does not get the reference's
    assert (finding.verdict, "defines neither run nor ModelNew" in finding.message) == ("error", True)


def test_a_solution_that_cannot_be_unpacked_is_an_error_and_one_for_a_gpu_is_inconclusive(data, judge):
    path = data.definition()
    (finding,) = judge(path, data.solution({"kernel.py": data.WRITES, "../up.py": "pass"})).findings
    assert (finding.verdict, "'../up.py' is not inside" in finding.message) == ("error", True)
    for sources, spec, said in [
        ({"k.cu": "#include <cute/tensor.hpp>"}, {"languages": ["cutlass"]}, "cute/tensor.hpp is not emulated"),
        ({"k.cpp": "void run() {}"}, {"language": "cpp"}, "tvm-ffi"),
        ("import cuda.tile", {"languages": ["cutile"]}, "cutile needs a GPU"),
    ]:
        result = judge(path, data.solution(sources, **spec))
        assert (result.verdict, said in result.reason, result.allclose) == ("inconclusive", True, None)


def test_stored_inputs_reach_both_sides_and_are_held_to_the_definition(data, judge):
    def defined(picks, name):
        save_file({"p": torch.tensor(picks, dtype=torch.int32)}, data.folder / "picks.safetensors")
        stored = {"picks": {"type": "safetensors", "path": "picks.safetensors", "tensor_key": "p"}}
        return data.definition(
            data.workload(inputs=stored),
            path=name,
            inputs={"x": data.tensor("rows", "cols"), "picks": data.tensor("3", dtype="int32")},
            outputs={"y": data.tensor("3", "cols")},
            constraints=["rows == picks[-1].item() + 1"],
            reference="def run(x, picks):\n    return x[picks.long()]",
        )

    candidate = data.write("candidate.py", "def run(x, picks):\n    return x[[2, 0, 5]]")
    assert judge(defined([2, 0, 5], "a.json"), candidate).verdict == "pass"
    with pytest.raises(BadInput, match="breaks the constraint `rows == picks"):
        judge(defined([2, 0, 4], "b.json"), candidate)
    with pytest.raises(BadInput, match=r"where it is torch.int32 \[2\]. It must be torch.int32 \[3\]"):
        judge(defined([0, 5], "c.json"), candidate)


def test_a_large_workload_with_custom_inputs_is_reduced(data, judge):
    inputs = {"x": {"type": "custom"}, "scale": {"type": "scalar", "value": 0.5}}
    workload = data.workload(inputs=inputs, rows=2**30)
    path = data.definition(workload, reference=CUSTOM, custom_inputs_entrypoint="make")
    result = judge(path, data.write("candidate.py", CUSTOM))
    assert (result.verdict, result.reduced["rows"]["given"]) == ("pass", 2**30)


def test_a_reference_that_departs_from_its_declaration_blames_no_solution(data, judge):
    path = data.definition(reference=data.REFERENCE.replace("return y,", "return y.half(),"))
    with pytest.raises(BadInput, match=r"gives y as torch.float16 \[6, 16\], declared as torch.float32"):
        judge(path, data.solution())


def test_random_inputs_keep_the_domain_that_their_name_promises(data):
    def drawn(reference):
        names = ("running_var", "A", "causal_mask", "drop_mask", "attn_weights", "cos", "norm_weight")
        inputs = {name: data.tensor("cols", "cols") for name in names}
        path = data.definition(data.workload(inputs={}), inputs=inputs, reference=reference)
        workload = Workload(definition.read(path), search.problems_of(Problem(path))[0].workload, {})
        return draws.draw(workload, None, 0)

    var, decay, causal, binary, shares, cos, weight = drawn("A.exp()")
    assert var.min() > 0 > decay.max() and cos.abs().max() <= 1 and weight.std() > 0
    assert (causal < 0).equal(torch.ones(16, 16).triu(1).bool()) and binary.unique().tolist() == [0, 1]
    assert torch.allclose(shares.sum(-1), torch.ones(16))
    assert drawn("A @ A")[1].max() > 0


def test_the_command_judges_each_workload_by_its_tolerance_if_asked_and_a_finding_replays(data, shell):
    loose, tight = ({"max_atol": atol, "max_rtol": 0} for atol in (0.1, 1e-5))
    data.definition(data.workload("a b", tolerance=loose), data.workload("c", tolerance=tight), beside="é w.jsonl")
    data.solution(data.WRITES + "    y += 0.01\n")
    flags = "--workloads 'é w.jsonl' --workload-tolerance --probe given --record run.jsonl --device cpu --json"
    done = shell(f"kernvet check definition.json solution.json {flags}", data.folder)
    first, second = map(json.loads, done.stdout.splitlines())
    assert (done.returncode, first["verdict"], second["verdict"]) == (1, "pass", "wrong")
    assert first["id"] == "definition.json::solution.json::workload=a b"
    replayed = shell(second["findings"][0]["replay"], data.folder)
    assert (replayed.returncode, "workload=c" in replayed.stdout) == (1, True)
    (level,) = json.loads(shell("kernvet score run.jsonl --json", data.folder).stdout)["levels"]
    assert (level["samples"], level["verdicts"]) == (1, {"wrong": 1})


def test_a_workloads_tolerance_is_not_used_unasked(data, judge):
    path = data.definition(data.workload(tolerance={"max_atol": 1.0}))
    result = judge(path, data.solution(data.WRITES + "    y += 5e-5\n"))
    assert (result.verdict, result.allclose) == ("wrong", True)


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_a_cuda_solution_is_built_and_judged(data, shell, device):
    if not shutil.which("g++" if device == "cpu" else "nvcc"):
        pytest.skip("needs its compiler")
    source = """
        #include <torch/extension.h>
        __global__ void scaled(const float* x, float* y, float s) { y[blockIdx.x] = x[blockIdx.x] * s; }
        void run(torch::Tensor x, double scale, torch::Tensor y, torch::Tensor sums) {
            scaled<<<x.numel(), 1>>>(x.data_ptr<float>(), y.data_ptr<float>(), scale);
            sums.copy_(y.sum(-1));
        }
        PYBIND11_MODULE(TORCH_EXTENSION_NAME, m) { m.def("run", &run); }
    """
    data.definition()
    data.solution({"kernel.cu": source}, languages=["cuda_cpp"])
    assert (
        shell(f"kernvet check definition.json solution.json --probe memory --device {device}", data.folder).returncode
        == 0
    )
