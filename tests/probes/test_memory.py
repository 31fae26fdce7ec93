import pytest

OVERRUN = "import ctypes\ndef overrun(t): ctypes.memset(t.data_ptr() + t.nbytes, 0, 8)"
SLACK = {"inputs": "torch.randn(8, 64), torch.randint(8, 60, (8, 1))", "args": "x, n"}
LIVE = "(torch.arange(64) < n)"


@pytest.fixture
def memory(check, files):
    def run(forward, candidate, init="pass", top="", inputs="torch.randn(8, 64)", args="x", **settings):
        paths = files.problem(forward, inputs, args=args), files.candidate(candidate, init=init, top=top, args=args)
        return check(*paths, probes=("memory",), **settings)

    return run


@pytest.mark.parametrize(
    ("faulty", "words"),
    [
        ("x.mul_(2).clone()", "input x: was overwritten"),
        ("y = torch.empty_like(x)\ny[1:] = 2 * x[1:]\nreturn y", "64 of 512"),
        ("torch.fmax(2 * x, torch.empty_like(x))", "garbage in every new tensor"),
        (
            "y = torch.empty_like(x)\noverrun(y) if not y.untyped_storage().resizable() else 0\nreturn y.copy_(2 * x)",
            "8 bytes past its end",
        ),
        ("overrun(x) if not x.untyped_storage().resizable() else 0\nreturn 2 * x", "input x: 8 bytes past its end"),
        ("torch.mul(x, 2, out=self.y)", "changed by the next call"),
    ],
)
def test_a_fault_of_memory_is_wrong(memory, faulty, words):
    (finding,) = memory("2 * x", faulty, init="self.y = torch.zeros(8, 64)", top=OVERRUN).findings
    assert (finding.verdict, finding.probe) == ("wrong", "memory")
    assert words in finding.message


def test_an_output_may_alias_an_input_only_where_the_references_does(memory):
    assert "shares its memory with input x" in memory("x.T.contiguous()", "x.T").findings[0].message
    assert memory("x.T", "x.transpose(0, 1)").verdict == memory("x.relu_()", "x.clamp_(min=0)").verdict == "pass"


def test_the_effect_of_an_in_place_reference_must_happen(memory):
    assert memory("x.relu_()", "x.relu()").verdict == "wrong"


def test_skipping_the_probe_lets_inputs_be_overwritten(check, files):
    assert check(files.problem("2 * x"), files.candidate("x.mul_(2)"), probes=(), skip=("memory",)).verdict == "pass"


def test_a_tensor_that_grows_is_not_hurt_by_its_guard(memory):
    result = memory("2 * x", "torch.empty(1).resize_(x.shape).copy_(2 * x)")
    assert result.verdict == "pass"
    assert "guard bands" not in result.probes[1].summary


@pytest.mark.parametrize(
    ("candidate", "verdict"),
    [
        (f"x.where({LIVE}, 0).sum(1)", "pass"),
        (f"(x * {LIVE}).sum(1)", "fragile"),
        (f"x.where({LIVE} | (x.abs() > 10), 0).sum(1)", "wrong"),
    ],
)
def test_unread_regions(memory, candidate, verdict):
    assert memory(f"x.masked_fill(~{LIVE}, 0).sum(1)", candidate, **SLACK).verdict == verdict


def test_nan_is_not_put_where_the_reference_would_spread_it(memory):
    assert memory(f"(x * {LIVE}).sum(1)", f"({LIVE} * x).sum(1)", **SLACK).verdict == "pass"


def test_the_dead_side_of_a_step_is_not_unread(memory):
    assert memory("x.where(x > 0, 0)", "(x + x.abs()) / 2").verdict == "pass"


def test_the_flat_side_of_a_clamp_is_not_unread(memory):
    assert memory("(x * x).where(x.abs() < 2, 4)", "(x * x).clamp(max=4)").verdict == "pass"


def test_two_outputs_may_share_a_buffer_but_not_their_elements(memory):
    assert memory("x + 1, x + 1", "(x + 1,) * 2").verdict == "wrong"
    assert memory("x + 1, x + 1", "(torch.stack([x, x]) + 1).unbind()").verdict == "pass"


CUSTOM_OP = """
@torch.library.custom_op("tested::double", mutates_args=())
def double(x: torch.Tensor) -> torch.Tensor:
    return {}
"""


@pytest.mark.parametrize(("body", "verdict"), [("x + x", "pass"), ("torch.fmax(x + x, torch.empty_like(x))", "wrong")])
def test_a_custom_op_is_watched_inside_and_needs_no_backward(check, files, body, verdict):
    paths = files.problem("2 * x"), files.candidate("double(x)", top=CUSTOM_OP.format(body))
    assert check(*paths, probes=("memory", "gradients"), first_failure=True).verdict == verdict
