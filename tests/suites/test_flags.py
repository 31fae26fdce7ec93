import json
import os

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import kernvet as kv
from kernvet.problems.pair import read_values, spell_setting
from kernvet.space.flags import environment_of

FLAGGED = """
    FUSED = os.environ.get("MYLIB_FUSED", "0") == "1"
    COPY, HOME = dict(os.environ), os.getenv("HOME")

    def kernel(x):
        tile = os.getenv("MYLIB_TILE")
        assert FUSED != (b"MYLIB_FUSED" not in open("/proc/self/environ", "rb").read())
        return x * (3 if FUSED else 2)

    def reference(x):
        return x * (5 if FUSED else 2)

    space = kv.Space(n=2, fused=kv.Env("MYLIB_FUSED", [None, "1"]))
    flagged = suite(kernel=kernel, reference=reference, space=space, probes="given")
"""


def test_a_flag_holds_for_the_kernel_alone_from_the_start_and_does_not_leak(judging):
    judge = judging(FLAGGED)
    on, off = judge(n=2, fused="1"), judge(n=2, fused=None)
    assert (on.verdict, off.verdict) == ("wrong", "pass")
    worst = on.findings[0].mismatches[0]
    assert worst.actual / worst.exact == pytest.approx(3 / 2)
    assert (on.environment, off.environment) == ({"MYLIB_FUSED": "1"}, {"MYLIB_FUSED": None})
    assert "MYLIB_FUSED" not in os.environ
    assert list(off.unvaried) == ["MYLIB_TILE"]
    assert off.unvaried["MYLIB_TILE"].startswith("suites.py:")


def test_a_context_holds_for_the_kernel_alone_and_may_bring_its_precision(judging):
    judge = judging("""
        import torch

        def product(x):
            return (x @ x.T).float()

        def kernel(x):
            assert torch.is_autocast_enabled("cpu") == (len(x) > 2)
            return product(x)

        cast = kv.Context(lambda dtype: torch.autocast("cpu", dtype), [None, torch.bfloat16])
        space = kv.Space(n=kv.Choice([2, 32, 33]), cast=cast).narrow(cast=[None, torch.bfloat16])
        cast = suite(kernel=kernel, reference=product, space=space, probes="given",
                     precision=lambda c: "bf16" if c.n == 33 else None)
    """)
    assert judge(n=32, cast="bfloat16").verdict == "wrong"
    assert judge(n=2, cast=None).verdict == "pass"
    assert judge(n=33, cast="bfloat16").verdict == "pass"


def test_check_judges_each_setting_and_its_replay_spells_it(files, shell, tmp_path):
    problem = files.problem("x * 2")
    candidate = files.candidate("x * SCALE", top="SCALE = 3 if os.environ.get('MODE') == 'a,b' else 2")
    ran = shell(
        rf"MODE=a,b kernvet check {problem} {candidate} --probe given --json --env 'MODE=a\,b,unset' --save {tmp_path}"
    )
    wrong, right = map(json.loads, ran.stdout.splitlines())
    assert (wrong["verdict"], right["verdict"], ran.returncode) == ("wrong", "pass", 1)
    assert right["id"].endswith("::MODE=unset")
    assert r"--env 'MODE=a\,b'" in wrong["findings"][0]["replay"]
    assert "elements are wrong" in shell(f"python {wrong['findings'][0]['saved']}").stdout


def test_a_flag_survives_narrowing_and_depending():
    space = kv.Space(a=kv.Env("A", ["0", "1"]), b=lambda c: kv.Env("B", [c.a])).narrow(a="1")
    assert environment_of(space, space.draw()) == {"A": "1", "B": "1"}


@pytest.mark.parametrize(("name", "values"), [("A", [0, 1]), ("A=B", ["1"]), ("TRITON_INTERPRET", ["0"])])
def test_what_cannot_be_set_is_refused(name, values):
    with pytest.raises(kv.BadInput, match=name):
        kv.Env(name, values)


@settings(derandomize=True, max_examples=200, database=None, deadline=None)
@given(st.lists(st.none() | st.just("unset") | st.text(",\\a\n=", max_size=4), min_size=1, max_size=3))
def test_values_are_read_as_they_were_spelled(values):
    assert read_values(",".join(spell_setting("A", value)[2:] for value in values)) == values
