import copy
import os
import pickle
import random
import subprocess
import sys

import numpy
import pytest
import torch
import torch.nn.functional as F
from torch import nn

import kernvet as kv
from kernvet.judge import replay

QUICK = kv.using(probes=["given"])


@pytest.fixture(autouse=True)
def x(monkeypatch):
    monkeypatch.setattr(replay, "REPLAY_SECONDS", 0.0)
    torch.manual_seed(0)
    return torch.randn(8, 64)


def softmax(x):
    return x.softmax(-1)


def failure(verify, *args, **kwargs):
    with pytest.raises(kv.Failure) as raised:
        verify(*args, **kwargs)
    return raised.value.result


def statuses(result):
    return {probe.probe: probe.status for probe in result.probes}


def test_an_honest_kernel_passes_every_probe_that_applies(x):
    result = kv.verify(lambda x: x.log_softmax(-1).double().exp().float(), softmax, x / 4)
    assert result.verdict == "pass"
    assert {statuses(result)[name] for name in ("given", "memory", "repeat", "values", "layout", "sizes")} == {"ok"}


@pytest.mark.parametrize(
    ("kernel", "verdict", "probe"),
    [
        (lambda x: softmax(x) * 1.001, "wrong", "given"),
        (lambda x: x.nothing, "error", "given"),
        (lambda x: softmax(x.sub_(1)), "wrong", "memory"),
        (lambda x: x.exp() / x.exp().sum(-1, keepdim=True), "fragile", "values"),
        (lambda x: softmax(x.as_strided(x.shape, (x.shape[1], 1))), "fragile", "layout"),
        (lambda x: softmax(F.pad(x, (0, -x.shape[1] % 16)))[:, : x.shape[1]], "fragile", "sizes"),
    ],
)
def test_each_probe_finds_its_fault_and_the_arguments_stay_as_they_were(x, kernel, verdict, probe):
    before = x.clone()
    result = failure(kv.using(probes=[probe]).verify, kernel, softmax, x)
    assert (result.verdict, result.findings[0].probe) == (verdict, probe)
    assert torch.equal(x, before) and x._version == 0


def test_the_first_case_is_the_callers_arguments_and_keywords_are_the_kernels(x):
    class Local:
        scale = 2.0

    seen = []

    def kernel(x, *, seed, reference, act, config):
        seen.append((x.clone(), x.stride(), seed))
        return act(x) * config.scale + reference

    keywords = {"seed": 7, "reference": 1.0, "act": lambda x: x.relu(), "config": Local()}
    kv.using(seed=3, probes="given").verify(kernel, lambda x, **k: x.relu() * 2 + 1, x.T, **keywords)
    assert torch.equal(seen[0][0], x.T) and seen[0][1:] == (x.T.stride(), 7)
    assert len(seen) == 3 and not torch.equal(seen[1][0], x.T)


def test_the_failure_is_the_report_and_names_options_not_flags(x):
    with pytest.raises(AssertionError) as raised:
        QUICK.verify(lambda x: x.bfloat16().float() @ x.bfloat16().float().T, lambda x: x @ x.T, x)
    text = str(raised.value)
    assert 'passes this case with precision="' in text and "--" not in text and "<call" not in text
    assert "replay   make the same call again, with seed=0" in text and text.splitlines()[-1].startswith("WRONG")
    assert str(pickle.loads(pickle.dumps(raised.value))) == text
    kv.using(precision="bf16", probes="given").verify(
        lambda x: (x.bfloat16() @ x.bfloat16().T).float(), lambda x: x @ x.T, x
    )


def test_inconclusive_raises_unless_allowed(x):
    assert failure(kv.verify, torch.zeros_like, torch.zeros_like, x).verdict == "inconclusive"
    assert kv.using(allow="inconclusive").verify(torch.zeros_like, torch.zeros_like, x).verdict == "inconclusive"


def test_a_kernel_may_rely_on_what_its_arguments_promise(x):
    result = kv.verify(lambda p: p.cumsum(1)[:, -1:] * p, lambda p: p * p.sum(1, keepdim=True) ** 2, softmax(x))
    assert "1 draw;" in result.probes[0].summary and "no argument was given other values" in result.notes[-1]
    table = torch.arange(64.0)
    kv.verify(lambda x, at: x + table[at], lambda x, at: x + at.clamp(max=len(table)) * 1.0, x, torch.arange(64))


def test_integers_are_left_alone(x):
    positions = torch.randint(20, 40, (8, 1))
    kv.using(probes="values").verify(lambda x, at: x + at.to(torch.int8), lambda x, at: x + at, x, positions)


class Norm(nn.LayerNorm):
    def forward(self, x):
        return F.layer_norm(x, x.shape[-1:]) * self.weight  # forgets the bias


def test_twin_modules_get_other_weights_and_a_closure_over_one_does_not(x):
    reference = nn.LayerNorm(64)
    assert failure(kv.using(probes="weights").verify, Norm(64), reference, x).findings[0].probe == "weights"
    result = kv.using(probes=["weights", "gradients"], backward=True).verify(lambda x: reference(x), reference, x)
    assert statuses(result)["weights"] == "skipped" and statuses(result)["gradients"] == "ok"
    assert not reference.bias.any() and reference.weight.grad is None


def test_modules_are_judged_with_the_weights_that_they_have(x):
    reference = nn.Linear(64, 16)
    result = failure(QUICK.verify, nn.Linear(64, 16), reference, x)
    assert result.verdict == "wrong" and "different values in weight, bias" in result.findings[0].hint
    QUICK.verify(copy.deepcopy(reference).forward, reference, x)


def test_modules_keep_their_state_and_their_modes(x):
    reference = nn.Sequential(nn.BatchNorm1d(64), nn.Dropout().eval())
    kernel = copy.deepcopy(reference)
    QUICK.verify(kernel, reference, x)
    QUICK.verify(lambda x: kernel(x), lambda x: reference(x), x)
    kv.assert_close(copy.deepcopy(reference)(x), reference, x)
    for model in (kernel, reference):
        assert not model[0].running_mean.any() and (model.training, model[1].training) == (True, False)


def state():
    generators = random.getstate(), numpy.random.get_state()[1].tolist(), torch.get_rng_state().tolist()
    flags = torch.get_default_dtype(), torch.is_grad_enabled(), torch.get_float32_matmul_precision()
    backends = torch.backends.cudnn.allow_tf32, torch.backends.cuda.matmul.allow_tf32, torch.backends.mkldnn.enabled
    ours = [name for name in sys.modules if name.startswith("kernvet_")]
    return generators, flags, backends, ours, list(sys.path), list(sys.meta_path), sys.dont_write_bytecode


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_the_process_is_left_as_it_was_and_a_kernels_flags_do_not_reach_the_reference(x, mode):
    def kernel(x):
        torch.set_default_dtype(torch.float64)
        torch.backends.cudnn.allow_tf32, torch.backends.cuda.matmul.allow_tf32 = False, True
        return x + 1

    with mode():
        given, before = x * 2, state()
        QUICK.verify(kernel, lambda x: x + torch.ones(x.shape), given)
        assert state() == before


def test_an_interrupt_is_no_verdict(x):
    def kernel(x):
        raise KeyboardInterrupt

    before = state()
    with pytest.raises(KeyboardInterrupt):
        kv.verify(kernel, softmax, x)
    assert state() == before


class Square(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, factor, rows):
        ctx.x, ctx.factor, ctx.rows = x, factor, rows
        return x.square().masked_fill(~rows, torch.nan)

    @staticmethod
    def backward(ctx, upstream):
        return (ctx.factor * ctx.x * upstream).masked_fill(~ctx.rows, 0.0), None, None


def test_a_backward_of_its_own_is_probed_where_the_output_is_defined(x):
    rows = (torch.arange(8) < 5)[:, None]
    verify = kv.using(probes="gradients", outputs=kv.Close(where=lambda x, rows: rows)).verify

    def reference(x, rows):
        return x.square() + 0 * rows

    assert statuses(verify(lambda x, rows: Square.apply(x, 2, rows), reference, x, rows))["gradients"] == "ok"
    assert (
        failure(verify, lambda x, rows: Square.apply(x, 1, rows), reference, x, rows).findings[0].probe == "gradients"
    )


def test_an_output_in_any_order_gets_no_upstream_gradient(x):
    verify = kv.using(probes="gradients", backward=True, outputs=(kv.Unordered(), None)).verify
    verify(lambda x: (x.exp().flip(1), x.sin()), lambda x: (x.exp(), x.sin()), x)


def test_assert_close_judges_one_result(x):
    result = kv.assert_close(softmax(x.double()).float(), softmax, x)
    assert [probe.probe for probe in result.probes] == ["given"]
    assert failure(kv.assert_close, softmax(x) * 1.001, softmax, x).verdict == "wrong"
    assert "float64" in failure(kv.assert_close, softmax(x.double()), softmax, x).findings[0].message
    assert failure(kv.assert_close, None, softmax, x).verdict == "wrong"
    kv.assert_close(x.relu(), torch.relu_, x)
    assert (x < 0).any()


@pytest.mark.parametrize(
    ("call", "complaint"),
    [
        (lambda x: kv.verify(softmax, lambda x: x.nothing, x), r"The reference is broken: Attr.*test_verify.py:\d+"),
        (lambda x: kv.verify(softmax, lambda x: None, x), "The reference returns None"),
        (lambda x: kv.verify(softmax(x), softmax, x), "The kernel must be a function or a module, not Tensor"),
        (lambda x: kv.verify(softmax, softmax, x.to("meta")), "meta"),
        (lambda x: kv.using(skip=["size"]), "skip= does not take 'size'"),
        (lambda x: kv.using(precision="fp4"), "Choose from tf32, fp16, bf16, fp8"),
        (lambda x: kv.using(outputs=kv.Unordered(dim=5)).verify(softmax, softmax, x), "In outputs=, kv.Unordered"),
    ],
)
def test_wrong_usage_is_no_verdict(x, call, complaint):
    with pytest.raises(kv.BadInput, match=complaint):
        call(x)


USERS_TEST = """
import os, runpy, torch, triton
import kernvet as kv

os.environ["TRITON_INTERPRET"] = "1"  # too late

def test_it():
    kernel = runpy.run_path({path!r})["block_topk"]
    kv.verify(kernel, lambda x, lengths, k: x.topk(k).indices, torch.randn(1, 64), torch.tensor([64]), 4)
"""


def test_under_pytest_our_frames_are_hidden_and_triton_says_what_it_needs(root, tmp_path):
    (tmp_path / "test_user.py").write_text(USERS_TEST.format(path=str(root / "examples" / "tied_topk" / "mended.py")))
    environment = {name: value for name, value in os.environ.items() if name != "TRITON_INTERPRET"}
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider"]
    printed = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True).stdout
    assert "INCONCLUSIVE" in printed and "judged: a Triton kernel" in printed
    assert "TRITON_INTERPRET=1 was set before triton was imported" in printed
    assert "verifier.py" not in printed


@pytest.mark.gpu
def test_cuda_tensors(x):
    kv.verify(lambda x: softmax(x.double()).float(), softmax, x.cuda())
    assert failure(kv.verify, lambda x: softmax(x) * 1.001, softmax, x.cuda()).verdict == "wrong"


def test_a_truncated_result_is_wrong_under_precision():
    x = torch.randn(4096)
    truncated = (x.view(torch.int32) & -65536).view(torch.float32).bfloat16()
    result = failure(kv.using(precision="fp8").assert_close, truncated, lambda x: x.bfloat16(), x)
    assert (result.verdict, [finding.probe for finding in result.findings]) == ("wrong", ["precision"])
