from dataclasses import replace

import pytest
import torch

import kernvet as kv
from kernvet.numerics.envelope import Envelope, Truth
from kernvet.numerics.formats import Arithmetic
from kernvet.numerics.noisy import Noisy
from kernvet.oracle import recall
from kernvet.oracle.transcript import transcript
from kernvet.tensors.transport import same_bytes

X = torch.randn(8, 64, generator=torch.Generator().manual_seed(0))
DOUBLED = X * 2


def run_of(function, x=X):
    def run(context):
        given = x.clone()
        with context:
            return {"output": function(given)}

    return run


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """Of a cache that takes every entry, however cheap."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setattr(recall, "LEAST_SECONDS", 0)
    monkeypatch.setattr(recall, "SECONDS_A_BYTE", 0)
    return tmp_path / "kernvet" / "envelopes"


@pytest.fixture
def runs_made(folder, monkeypatch):
    """How many noisy runs an envelope takes, whose bands and margins must be those that no cache gives."""
    made, begin = [], Noisy.__init__
    monkeypatch.setattr(Noisy, "__init__", lambda *args: made.append(begin(*args)))

    def count(function, x=X, *, runs=(4,), precision=None, seed=0, device="CPU", steering=None):
        run, arithmetic = run_of(function, x), Arithmetic().allowing(precision)
        kept, plain = (Envelope(Truth(run, sampler=s), arithmetic, seed) for s in (recall.Recall(run, device), None))
        kept, plain = (envelope.steered(steering) if steering else envelope for envelope in (kept, plain))
        expected = [_tensors(plain, number) for number in runs]
        made.clear()
        for number, tensors in zip(runs, expected, strict=True):
            assert all(same_bytes(*pair) for pair in zip(_tensors(kept, number), tensors, strict=True))
        return len(made)

    return count


def _tensors(envelope, runs):
    return [t for t in vars(envelope.bands(runs)["output"]).values() if t is not None] + [*envelope.margins.values()]


KEPT = {
    "softmax": lambda x: x.softmax(-1),
    "transposed": lambda x: (x @ x.T).exp().T[:, :3],
    "rounded": lambda x: (x * 3.3).round(),
    "picked": lambda x: x.gather(1, x.sin().topk(3).indices),
    "complex": torch.fft.rfft,
    "not finite": lambda x: x.log(),
    "one strided element": lambda x: x.exp()[:1, 0].round(),
    "no element": lambda x: x[:0].exp(),
    "an input's value is read": lambda x: x * x[0, 0].item() * x[0].tolist()[1],
    "filled by parts": lambda x: torch.empty_like(x).copy_(x).exp(),
}


@pytest.mark.parametrize("function", KEPT.values(), ids=KEPT)
def test_an_envelope_comes_back_to_the_bit_and_goes_on_from_there(runs_made, function):
    assert runs_made(function, runs=(2,)) == 2
    assert runs_made(function, runs=(2, 4)) > 0
    assert runs_made(function, runs=(4, 6)) == 2
    assert runs_made(function, runs=(6, 2, 4)) == 0


@pytest.mark.gpu
def test_an_envelope_comes_back_to_its_device(runs_made):
    assert [runs_made(KEPT["picked"], X.cuda()) for _ in range(2)] == [4, 0]


def _scaled(scale):
    return lambda x: (x / 3 * scale) / scale


SAME_VALUES = {
    "an op": (lambda x: x.sum(-1), lambda x: x.mean(-1) * 64),
    "a scalar": (lambda x: (x.half() * 2.0).double() / 2, lambda x: (x.half() * 2.0**-12).double() * 2**12),
    "a constant": (_scaled(torch.tensor(2.0)), _scaled(torch.tensor(4.0))),
    "an operand": (lambda x: (y := x * 2, DOUBLED)[0].exp() + y, lambda x: (y := x * 2, DOUBLED)[1].exp() + y),
    "a window": (lambda x: x.exp() * (x * 0)[:1].exp(), lambda x: x.exp() * (x * 0)[1:2].exp()),
}


@pytest.mark.parametrize("pair", SAME_VALUES.values(), ids=SAME_VALUES)
def test_another_way_to_the_same_values_is_a_miss(runs_made, folder, pair):
    assert [runs_made(function) for function in pair] == [4, 4]
    assert len(list(folder.glob("?" * 64))) == 1  # so only the secret told them apart


def test_all_else_that_it_depends_on_is_in_the_key(runs_made, monkeypatch):
    best, other = KEPT["picked"], X.clone()
    other[0, X[0].sin().argmin()] -= 1e-3  # which no output shows
    assert [runs_made(best), runs_made(best), runs_made(best, other)] == [4, 0, 4]
    steerings = [{"steering": {0: torch.full((8, 3), index)}} for index in (0, 1)]
    for changed in ({"precision": "bf16"}, {"seed": 1}, {"device": "H100"}, *steerings):
        assert [runs_made(best, **changed) for _ in range(2)] == [4, 0]
    for change in (
        lambda: monkeypatch.setattr(recall, "SOURCE", "edited"),
        lambda: monkeypatch.setattr(recall, "_torch_build", lambda: "newer"),
        lambda: monkeypatch.setattr(torch.backends.cudnn, "benchmark", True),
        lambda: monkeypatch.setenv("MKL_SOME_SETTING", "1"),
    ):
        runs_made(best)
        change()
        assert runs_made(best) == 4


def test_a_wider_envelope_cannot_be_put_in_its_place(runs_made, folder):
    runs_made(torch.exp)
    (strict,) = folder.glob("?" * 64)
    runs_made(torch.exp, precision="bf16")
    (wide,) = set(folder.glob("?" * 64)) - {strict}
    wide.replace(strict)
    assert [runs_made(torch.exp) for _ in range(2)] == [4, 0]


UNSEEN = {
    "a branch": lambda x: x if x.sum() > 0 else -x,
    "a list": lambda x: x * x.argmax(0).tolist()[0],
    "a shape": lambda x: x[x > 0],
    "nonzero": lambda x: x.round().nonzero(),
    "numpy": lambda x: torch.from_numpy(x.numpy() * 2),
    "a pointer": lambda x: x + x.data_ptr() * 0,
    "filled outside": lambda x: x + torch.empty_like(x),
    "random": lambda x: x + torch.rand(1),
    "sparse": lambda x: x.to_sparse().to_dense(),
    "raises": lambda x: x.view(7),
}


@pytest.mark.parametrize("function", UNSEEN.values(), ids=UNSEEN)
def test_there_is_no_transcript_where_a_noisy_run_could_go_another_way(function):
    methods = dict(vars(torch.Tensor))
    assert transcript(run_of(function)) is None
    assert dict(vars(torch.Tensor)) == methods


def test_nothing_is_written_that_is_cheap_or_unseen_or_a_callers_own(runs_made, folder, monkeypatch):
    runs_made(UNSEEN["a branch"])
    kv.assert_close(X @ X.T, lambda x: x @ x.T, X)
    monkeypatch.setattr(recall, "SECONDS_A_BYTE", 1e3)
    runs_made(torch.exp)
    assert not list(folder.glob("*"))


# The oracle runs this: a cache of the test's own that takes every entry, and a mark for each noisy run.
WATCHED = """
from kernvet.numerics.noisy import Noisy
from kernvet.oracle import recall
os.environ["XDG_CACHE_HOME"] = os.path.dirname(__file__)
recall.LEAST_SECONDS = recall.SECONDS_A_BYTE = 0
if not hasattr(Noisy, "unmarked"):
    Noisy.unmarked = Noisy.__init__
    Noisy.__init__ = lambda *args: print(file=open(__file__ + ".runs", "a")) or Noisy.unmarked(*args)
"""
STATE = {"init": "self.register_buffer('mean', torch.zeros(64))"}
TIED = "(x.round() * 1.1).{}topk(4)"
VERDICTS = {
    "pass": ("x @ x.T", "(x[:, None] * x).sum(-1)", {}, {"probes": ("weights", "memo")}, "pass"),
    "wrong": ("x.var(-1)", "x.var(-1, correction=0)", {}, {}, "wrong"),
    "precision": ("x @ x.T", "x.half().float() @ x.half().float().T", {}, {}, "wrong"),
    "ties": (f"tuple({TIED.format('')})", f"(top := {TIED.format('flip(1).')})[0], 63 - top[1]", {}, {}, "pass"),
    "gradients": ("x.sin() * x", "x.sin() * x.detach()", {}, {"backward": True}, "wrong"),
    "stateful": ("x - self.mean.lerp_(x.mean(0), 0.1)", "x - self.mean.copy_(x.mean(0) / 10)", STATE, {}, "wrong"),
}


@pytest.mark.parametrize(("reference", "kernel", "model", "settings", "verdict"), VERDICTS.values(), ids=VERDICTS)
def test_a_result_is_the_same_cold_and_warm(check, session, files, reference, kernel, model, settings, verdict):
    pair = files.problem(reference, top=WATCHED, **model), files.candidate(kernel, **model)
    results, marks = [], files.folder / f"{pair[0]}.runs"
    for cold in (True, False):
        marks.write_text("")
        results.append(replace(check(*pair, **{"probes": ("given",), **settings}), seconds=0))
        session.forget()
        assert bool(marks.read_text()) == cold
    assert results[0] == results[1] and results[0].verdict == verdict


def test_an_edited_helper_is_judged_by_its_own_envelope(check, session, files):
    """Both have the same exact values, but only the first rounds them as the candidate does."""
    problem = files.problem("helper.narrowed(x).exp()", top=f"{WATCHED}import helper")
    candidate = files.candidate("x.half().float().exp()")
    for body, verdict in (("x.half().float()", "pass"), ("x.double().float()", "wrong")):
        files.write(f"def narrowed(x):\n    return {body}", "helper.py")
        assert check(problem, candidate, probes=("given",)).verdict == verdict
        session.forget()
