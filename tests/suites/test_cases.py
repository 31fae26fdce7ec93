import pytest

import kernvet as kv
from kernvet.core.result import Verdict
from kernvet.suites.plan import Memory
from kernvet.suites.run import Extent, run_suite


def test_a_failure_on_a_drawn_config_is_wrong(judging):
    judge = judging("a = suite(kernel=lambda x: x * (2 if len(x) < 3 else 3))")
    right, wrong = judge(n=2), judge(n=3)
    assert (right.verdict, wrong.verdict, wrong.suite, wrong.config) == ("pass", "wrong", "doubling", {"n": 3})
    assert [probe.probe for probe in right.probes if probe.status == "ok"] == ["given", "memory", "repeat"]
    assert """--suite doubling --config '{"n": 3}' --case given/0""" in wrong.findings[0].replay


def test_other_probes_run_on_request(judging):
    kernel = "kernel=lambda x: x.as_strided(x.shape, (8, 1)) * 2"
    assert judging(f"a = suite({kernel}, probes='layout')")(n=4).verdict == "fragile"


def test_gates_see_the_config_and_the_platform(judging):
    judge = judging("""
        old = kv.Gate(skip=lambda c, p: p.version("torch") < (2, 0) or p.version("no-such-package"), reason="old")
        odd = kv.Gate(skip=lambda c, p, n=3: c.n == n and (p.device, p.arch) == ("cpu", None), reason="needs a GPU")
        a = suite(gates=[old, odd], inputs=lambda c: drawn(c) / (1 / (c.n - 3)))
    """)
    assert [(r.verdict, r.reason) for r in (judge(n=3), judge(n=1))] == [("skipped", "needs a GPU"), ("pass", None)]


def test_known_needs_the_declared_verdict_and_a_pass_is_reported(judging):
    judge = judging("""
        a = suite(kernel=lambda x: x * [2, 3][len(x) - 1], known=kv.Known(lambda c: True, reason="upstream"))
    """)
    assert [judge(n=n).verdict for n in (1, 2, 3)] == ["pass", "known", "error"]
    assert "a known failure now passes: upstream" in judge(n=1).notes
    assert "known to be wrong, not error: upstream" in judge(n=3).notes


def test_unsupported_skips_forward_and_backward_and_only_ours_does(judging):
    judge = judging("""
        import torch

        class Unsupported(Exception):
            pass

        class Double(torch.autograd.Function):
            @staticmethod
            def forward(ctx, x):
                if len(x) < 3:
                    raise [kv.Unsupported, Unsupported][len(x) - 1]("too short")
                return x * 2

            @staticmethod
            def backward(ctx, upstream):
                raise kv.Unsupported("no backward")

        a = suite(kernel=Double.apply, backward=lambda c: c.n == 4, probes="given")
    """)
    assert [judge(n=n).verdict for n in (1, 2, 3, 4)] == ["skipped", "error", "pass", "skipped"]
    assert judge(n=4).reason.endswith("no backward")


def test_verify_does_not_pass_what_is_unsupported():
    def kernel(x):
        raise kv.Unsupported("never")

    with pytest.raises(kv.Failure, match="SKIPPED"):
        kv.verify(kernel, lambda x: x * 2, kv.tied(8))


GARBAGE = """
    import torch

    def rows(x):
        return (torch.arange(len(x)) < 2)[:, None]

    class Double(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            return x * 2

        @staticmethod
        def backward(ctx, upstream):  # at n=4 it also spoils a row that is defined
            return torch.where(rows(upstream), upstream * (2 if len(upstream) < 4 else 3), torch.nan)

    a = suite(kernel=Double.apply, backward=True, probes="given", outputs=kv.Close(where=rows), gradients={})
"""


def test_a_gradient_may_hold_garbage_only_where_its_contract_says(judging, write, judge_of):
    assert judging(GARBAGE)(n=3).verdict == "wrong"
    judge = judge_of(write(GARBAGE.replace("{}", "{'x': kv.Close(where=rows)}"), "declared.py"))
    assert [judge(n=n).verdict for n in (3, 4)] == ["pass", "wrong"]


def test_a_constant_answer_passes_only_beside_one_that_is_not(judging, write, judge_of):
    softmax = "f = lambda x: x.softmax(0)\na = suite(reference=f, kernel=f, probes='given', {})"
    assert judging(softmax.format(""))(n=1).verdict == "pass"
    assert judge_of(write(softmax.format("space=kv.Space(n=1)"), "alone.py"))(n=1).verdict == "inconclusive"


@pytest.mark.parametrize(
    "sides",
    [
        "reference=torch.nn.Linear(8, 3), kernel=torch.nn.Linear(8, 3)",
        "reference=torch.nn.Linear, kernel=torch.nn.Linear, init=lambda c: (8, c.n)",
    ],
)
def test_modules_get_the_same_weights(judging, sides):
    assert judging(f"import torch\na = suite({sides}, backward=True, probes='weights')")(n=2).verdict == "pass"


def test_keywords_a_contract_and_shapes_that_differ_between_draws(judging):
    judge = judging("""
        import torch

        def inputs(c):
            scores, _ = kv.ragged(kv.tied(c.n, 9, 16), lengths=torch.randint(1, 10, (c.n,)))
            return {"k": 4, "scores": scores}

        a = suite(
            reference=lambda scores, k: scores.topk(k).indices,
            kernel=lambda scores, k: scores.argsort(stable=True)[:, -k:],
            inputs=inputs,
            outputs=kv.TopK(scores=lambda scores, k: scores),
        )
    """)
    assert judge(n=4).verdict == "pass"


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ("inputs=lambda c: c.m", r"no knob 'm'.*suites.py:15.*doubling with n=1"),
        ("inputs=lambda c: None", "inputs= returned NoneType"),
        ("gradients={'y': None}", "gradients= names 'y', and the reference takes x"),
        ("gates=kv.Gate(skip=lambda c: c.m, reason='x')", "a gate raised AttributeError.*suites.py:15"),
    ],
)
def test_a_broken_suite_never_blames_the_kernel(judging, change, words):
    with pytest.raises(kv.BadInput, match=words):
        judging(f"a = suite({change})")(n=1)


def test_a_suite_that_is_skipped_whole_is_inconclusive(judging, session):
    judge = judging("a = suite(gates=kv.Gate(skip=lambda c: True, reason='later'))")
    summary = run_suite(session, judge.located, judge.examiner.plan, Extent(0, 0, 2, 0), lambda *told: None)
    assert (summary.verdict, summary.coverage.reached) == ("inconclusive", 0)


def test_failed_cases_come_first_until_they_pass(judging):
    located = judging("a = suite()").located
    plan, other = located.plan(0, 0, 2), located.plan(1, 0, 2)
    Memory(located).note(plan[2], Verdict.WRONG)
    assert Memory(located).first(plan) == [plan[2], *plan[:2], plan[3]]
    assert Memory(located).first(other) == [plan[2], *other]
    Memory(located).note(plan[2], Verdict.PASS)
    assert Memory(located).first(plan) == plan
    Memory(located).note(located.plan(0, 9, 0)[7], Verdict.CRASH)
    grown = judging("a = suite(space=kv.Space(n=kv.Choice([1, 2, 3, 4]), m=kv.Int(1, 99)))").located
    assert Memory(grown).first(grown.plan(0, 9, 0))[0].label == "7"
    Memory(located)._file.write_text('[{"config": 3}, 7')
    assert Memory(located).first(plan) == plan


def test_unread_inputs_are_found_although_the_reference_fills_undefined_rows(judging):
    judge = judging("""
        import torch

        def rows(x):
            return (torch.arange(len(x)) < 2)[:, None]

        def reference(x):
            return (x * 2).masked_fill(~rows(x), -torch.inf)

        a = suite(reference=reference, kernel=lambda x: x * 2 + (x[-1].abs() > 7), outputs=kv.Close(where=rows))
    """)
    assert judge(n=3).findings[0].case == "memory/unread"


def test_naming_the_gradients_probe_demands_gradients(judging):
    assert judging("a = suite(kernel=lambda x: x.detach() * 2, probes='gradients')")(n=2).verdict == "wrong"


def test_an_empty_output_is_an_edge_like_any_other(judging, judge_of, write):
    space = "space=kv.Space(n=kv.Choice([0, 3]))"
    assert judging(f"a = suite({space})")(n=0).verdict == "pass"
    flat = write(f"a = suite({space}, kernel=lambda x: (x * 2).flatten())", "flat.py")
    assert judge_of(flat)(n=0).verdict == "wrong"


def test_a_gate_neither_prints_among_the_results_nor_ends_the_process(judging, capsys):
    judge = judging("a = suite(gates=kv.Gate(skip=lambda c: print('seen') or c.n == 1 and exit(), reason='r'))")
    assert (judge(n=2).verdict, capsys.readouterr().out) == ("pass", "")
    with pytest.raises(kv.BadInput, match="a gate raised SystemExit"):
        judge(n=1)
