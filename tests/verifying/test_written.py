"""Kernels that write their arguments, and the wrappers that say what an argument is for."""

import pytest
import torch

import kernvet as kv


def verdict(call, *args, **kwargs):
    try:
        return call(*args, **kwargs)
    except kv.Failure as failure:
        return failure.result


def write(cache, slots, rows):
    cache[slots] = rows


def written(cache, slots, rows):
    write(cache, slots, rows)
    return cache


@pytest.fixture
def served():
    torch.manual_seed(0)
    return torch.randn(32, 16), torch.tensor([3, 9, 22]), torch.randn(3, 16)


@pytest.mark.parametrize(("kernel", "reference"), [(write, write), (write, written), (written, write)])
def test_either_side_may_return_none(served, kernel, reference):
    assert kv.using(probes="given").verify(kernel, reference, *served).verdict == "pass"


def test_a_stray_write_of_a_kernel_that_returns_none(served):
    def stray(cache, slots, rows):
        write(cache, slots + 1, rows)
        write(cache, slots, rows)

    assert verdict(kv.verify, stray, write, *served).findings[0].mismatches[0].output == "input cache"


def test_sizes_vary_beside_indices_but_not_along_the_axis_that_they_index(served):
    def whole_tiles(cache, slots, rows):
        columns = rows.shape[1] // 8 * 8
        cache[slots, :columns] = rows[:, :columns]

    assert set(kv.using(probes="given").verify(write, write, *served).config) == {"cache.shape[1]", "slots.shape[0]"}
    assert verdict(kv.using(probes="sizes").verify, whole_tiles, write, *served).verdict == "fragile"


@pytest.mark.parametrize("ends", [[0, 12], [0, 5, 12], [0, 6, 12]])
def test_an_axis_that_offsets_divide_keeps_its_length(ends):
    def centred(x, ends):
        return torch.cat([part - part.mean(0) for part in x.split(ends.diff().tolist())])

    result = kv.using(probes="given").verify(centred, centred, torch.randn(12, 16), torch.tensor(ends))
    assert set(result.config) == {"x.shape[1]"}


def test_assert_close_says_when_it_cannot_know_what_an_argument_held(served):
    (cache, slots, rows), (x, r) = served, torch.randn(2, 8, 64)
    before = x.clone()
    assert "may have written x, and" in verdict(kv.assert_close, x.add_(r), lambda x, r: x + r, x, r).reason
    assert kv.assert_close(x, lambda x, r: x + r, before, r).verdict == "pass"
    before = cache.clone()
    write(cache, slots + 1, rows)
    assert verdict(kv.assert_close, written(cache, slots, rows), written, cache, slots, rows).verdict == "inconclusive"
    assert verdict(kv.assert_close, cache, written, kv.InOut(before), slots, rows).verdict == "wrong"


@pytest.mark.parametrize(("added", "expected"), [(1, "pass"), (2, "wrong")])
def test_assert_close_on_an_out_argument(added, expected):
    x = torch.randn(8, 64)
    out = x + added
    assert verdict(kv.assert_close, out, lambda x, out: torch.add(x, 1, out=out), x, out).verdict == expected
    assert (
        verdict(kv.assert_close, None, lambda x, out: out.copy_(x + 1) is None or None, x, kv.Out(out)).verdict
        == expected
    )


def test_a_contract_holds_of_a_written_argument():
    def fill(order):
        return lambda out, x: out.copy_(order(x))

    def quiet(order):
        return lambda out, x: (out.copy_(order(x)), None)[1]

    x, out, flipped, same = torch.randn(8, 64), torch.zeros(8, 64), lambda x: x.flip(1), lambda x: x
    judge = kv.using(probes="given")
    assert kv.using(outputs=kv.Unordered(), probes="given").verify(fill(flipped), fill(same), out, x).verdict == "pass"
    for form in (fill, quiet):
        assert judge.verify(form(flipped), form(same), kv.Out(out, kv.Unordered()), x).verdict == "pass"
        assert (
            verdict(judge.verify, form(lambda x: x.flip(0)), form(same), kv.Out(out, kv.Unordered()), x).verdict
            == "wrong"
        )
    assert (
        verdict(kv.using(outputs=kv.Unordered()).verify, lambda out, x: x.flip(1), fill(same), out, x).verdict
        == "wrong"
    )


def test_a_kernel_may_not_read_what_is_only_written():
    adding, setting, x = lambda x, out: out.add_(x), lambda x, out: out.copy_(x), torch.randn(8, 64)
    assert kv.using(probes="given").verify(adding, setting, x, torch.zeros(8, 64)).verdict == "pass"
    assert verdict(kv.verify, adding, setting, x, kv.Out(torch.zeros(8, 64))).verdict == "wrong"
    assert kv.verify(setting, setting, x, kv.Out(torch.empty(8, 64))).config


def test_a_reference_that_scales_its_query_blames_nobody():
    def reference(q, k):
        q *= 0.125
        return q @ k.T

    kernel, judge, (q, k) = lambda q, k: (q @ k.T) * 0.125, kv.using(probes="given"), torch.randn(2, 8, 64)
    assert "the reference writes its input q" in verdict(judge.verify, kernel, reference, q, k).reason
    assert judge.verify(kernel, reference, kv.Scratch(q), k).verdict == "pass"
    assert verdict(judge.verify, kernel, reference, kv.InOut(q), k).verdict == "wrong"


def test_a_workspace_may_be_written_and_freezes_nothing():
    def kernel(x, workspace):
        return workspace.copy_(x).exp() / workspace.exp().sum(1, keepdim=True)

    x, workspace = torch.randn(8, 64), kv.Scratch(torch.full((8, 64), torch.nan))
    result = verdict(kv.verify, kernel, lambda x, workspace: x.softmax(1), x, workspace)
    assert [(found.verdict, found.probe) for found in result.findings] == [("fragile", "values")]


def cap(x):
    return 500 * torch.tanh(x / 500)


@pytest.mark.parametrize(
    ("kernel", "reference", "arguments"),
    [
        (lambda x, i: x[i], lambda x, i: cap(x[i]), lambda x: (x, torch.tensor([2, 0]))),
        (lambda x, i: x[i], lambda x, i: cap(x[i.numpy()]), lambda x: (x, torch.tensor([2, 0, 7, 1, 5]))),
        (lambda q, k: q * k, lambda q, k: cap(q * k), lambda x: x.view(8, 2, 32).unbind(1)),
        (lambda x: x.amax(1), lambda x: x.abs().amax(1), lambda x: [torch.rand(8, 64)]),
        (lambda x: x.amax(1), lambda x: x.abs().amax(1), lambda x: [kv.Free(x.abs().sort().values)]),
    ],
    ids=["two indices", "indices through numpy", "views of one tensor", "rand", "free"],
)
def test_other_values_are_tried(kernel, reference, arguments):
    torch.manual_seed(0)
    given = arguments(torch.randn(8, 64, dtype=torch.bfloat16))
    assert verdict(kv.using(probes="values").verify, kernel, reference, *given).verdict in ("wrong", "fragile")


def test_a_fixed_argument_keeps_its_values_and_the_others_vary():
    gate, x, seen = torch.rand(8, 64), torch.randn(8, 64), []

    def kernel(gate, x):
        seen.append((gate.clone(), x.clone()))
        return gate.log().exp() * x

    kv.using(skip="limits").verify(kernel, torch.mul, kv.Fixed(gate), x)
    assert all(torch.equal(given, gate) for given, _ in seen) and not all(torch.equal(given, x) for _, given in seen)


def test_an_index_gets_its_padding():
    def padded(cache, slots, rows):
        cache[slots[slots >= 0]] = rows[slots >= 0]

    cache, slots, rows = torch.randn(32, 16), kv.Index(torch.tensor([3, 9, 20, 1]), pad=-1), torch.randn(4, 16)
    assert kv.verify(padded, padded, kv.InOut(cache), slots, rows).verdict == "pass"
    assert verdict(kv.verify, write, padded, kv.InOut(cache), slots, rows).verdict == "fragile"


def test_a_contiguous_last_axis_is_a_promise_and_the_others_are_not():
    def by_rows(x):
        return x.as_strided(x.shape, (x.stride(0), 1)) + 1

    judge, x = kv.using(probes="layout"), torch.randn(8, 64)
    assert verdict(judge.verify, by_rows, lambda x: x + 1, x).verdict == "fragile"
    assert judge.verify(by_rows, lambda x: x + 1, kv.Contiguous(x)).verdict == "pass"
    dense = verdict(judge.verify, lambda x: x.as_strided(x.shape, (64, 1)) + 1, lambda x: x + 1, kv.Contiguous(x))
    assert dense.findings[0].case == "layout/sliced:0"


@pytest.mark.parametrize(
    ("wrap", "words"),
    [
        (lambda: kv.Out([1]), "takes a dense tensor"),
        (lambda: kv.Index(torch.ones(2)), "takes integers"),
        (lambda: kv.Index(torch.ones(2, dtype=torch.uint8), pad=-1), "an integer that torch.uint8 holds"),
        (lambda: kv.Fixed(kv.Free(torch.ones(2))), "kv.Fixed contradicts kv.Free"),
        (lambda: kv.Contiguous(torch.ones(2, 2).t()), "a tensor that is not"),
    ],
)
def test_a_wrapper_that_makes_no_sense(wrap, words):
    with pytest.raises((TypeError, ValueError), match=words):
        wrap()


@pytest.mark.parametrize(("forward", "expected"), [("out.copy_(x.flip(1))", "pass"), ("out.add_(x)", "wrong")])
def test_wrappers_in_a_problem_file(check, files, forward, expected):
    inputs = "torch.randn(ROWS, 64), kv.Out(torch.zeros(ROWS, 64), kv.Unordered())"
    problem = files.problem("out.copy_(x)", inputs, args="x, out", top="import kernvet as kv\nROWS = 8")
    assert check(problem, files.candidate(f"{forward}\nreturn None", args="x, out"), probes=()).verdict == expected


@pytest.mark.parametrize("wrapper", [kv.Out, kv.InOut])
@pytest.mark.parametrize("returns", [True, False])
@pytest.mark.parametrize(("factor", "expected"), [(2, "pass"), (3, "wrong")])
def test_a_reference_may_return_what_the_kernel_puts_in_a_wrapped_argument(wrapper, returns, factor, expected):
    def kernel(x, out):
        torch.mul(x, factor, out=out)
        return out if returns else None

    arguments = torch.randn(8, 64), wrapper(torch.zeros(8, 64))
    assert verdict(kv.using(probes="memory").verify, kernel, lambda x, out: 2 * x, *arguments).verdict == expected


def test_a_result_may_lie_in_a_scratch_argument():
    assert kv.using(probes="memory").verify(lambda x: x.mul_(2), lambda x: 2 * x, kv.Scratch(torch.randn(8, 64)))


@pytest.mark.parametrize("combine", [torch.maximum, torch.minimum])
@pytest.mark.parametrize("dtype", [torch.float32, torch.int32, torch.bool])
def test_no_extreme_hides_that_a_kernel_reads_what_is_only_written(combine, dtype):
    reading, setting = lambda x, out: combine(x, out, out=out), lambda x, out: out.copy_(x)
    x, out = torch.randint(2, (2, 64)).to(dtype)
    assert verdict(kv.using(probes="given").verify, reading, setting, x, kv.Out(out.clone())).verdict == "wrong"


def test_state_that_starts_as_zeros_gets_other_values(served):
    def wiping(cache, slots, rows):
        write(cache.zero_(), slots, rows)

    judge, (cache, slots, rows) = kv.using(probes="values").verify, served
    assert verdict(judge, wiping, write, kv.InOut(cache * 0), slots, rows).verdict == "fragile"
    average, forgetful = lambda m, g: m.mul_(0.9).add_(0.1 * g), lambda m, g: m.copy_(0.1 * g)
    assert verdict(judge, forgetful, average, torch.zeros(32, 16), cache).verdict == "fragile"
    assert judge(forgetful, lambda m, g: m.add_(0.1 * g), torch.zeros(32, 16), cache).verdict == "pass"
