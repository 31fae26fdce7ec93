"""The steps of qualify.py, one a process. Each prints its checks as lines of JSON."""

import json
import os
import random
import subprocess
import sys
import tempfile
import traceback
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import device
import pytest
import verdicts

import kernvet as kv
from kernvet.core.options import Options
from kernvet.core.result import Result
from kernvet.judge.check import check
from kernvet.judge.session import Session
from kernvet.judge.task import Task
from kernvet.problems.pair import Pair, Problem

ROOT = Path(__file__).parents[1]
TIMERS_AGREE, TIMERS_DIFFER = 1.25, 3e-6  # within this factor, and so many seconds
DEPTHS = (256, 1536, 4096, 16384)
CARD_SHARE = 42  # of a card, so that an H100's softmax has 2 GB

Check = tuple[str, bool, object]


def say(name: str, ok: bool, seen: object) -> None:
    sys.__stdout__.write("\n" + json.dumps({"check": name, "ok": bool(ok), "seen": seen}, default=str) + "\n")
    sys.__stdout__.flush()


def judged(session: Session, problem: str, candidate: str) -> Result:
    folder = Path(tempfile.mkdtemp())
    for name, text in (("problem.py", problem), ("candidate.py", candidate)):
        (folder / name).write_text(text)
    return check(
        session, Task(Pair(Problem(str(folder / "problem.py")), str(folder / "candidate.py")), session.options)
    )


def account(result: Result) -> dict[str, object]:
    found = [finding.message for finding in result.findings]
    return {"verdict": result.verdict, "why": result.reason or found, "seconds": round(result.seconds, 1)}


def verdict_of(call: Callable[[], Result]) -> Result:
    try:
        return call()
    except kv.Failure as failure:
        return failure.result


# The steps


def machine() -> Iterator[Check]:
    done = subprocess.run([sys.executable, "-m", "kernvet", "doctor", "--json"], capture_output=True, text=True)
    yield "doctor", not done.returncode, json.loads(done.stdout)


def timer() -> Iterator[Check]:
    """A softmax that is all launch, one that fits the cache, and one that is drawn on the device."""
    import torch
    from triton.testing import do_bench

    same = device.PROBLEM.replace("class Model", "class ModelNew")
    with Session(Options(device="cuda", probes=("timing", "full"))) as session:
        for rows in (8, 200, torch.cuda.get_device_properties(0).total_memory // CARD_SHARE // 2**17):
            result = judged(session, *(text.format(rows=rows, cols=device.COLS) for text in (device.PROBLEM, same)))
            if not (ours := result.speedup):
                yield f"{rows} rows", False, account(result)
                continue
            x = torch.randn(rows, device.COLS, device="cuda")
            theirs = do_bench(partial(torch.softmax, x, -1), return_mode="median") / 1000
            low, high = sorted((ours.candidate_seconds, theirs))
            seen = {"kernvet": ours.candidate_seconds, "do_bench": theirs, "pairs": ours.pairs, "speedup": ours.median}
            yield f"{rows} rows", high <= TIMERS_AGREE * low + TIMERS_DIFFER and not ours.reduced, seen


def given_size() -> Iterator[Check]:
    import torch

    rows = torch.cuda.get_device_properties(0).total_memory // CARD_SHARE // (4 * device.COLS)
    with Session(Options(device="cuda")) as session:
        result = judged(session, device.PROBLEM.format(rows=rows, cols=device.COLS), device.CANDIDATE)
    timed = result.speedup and not (result.speedup.reduced or result.reduced)
    yield f"softmax of {rows} rows", bool(timed), account(result) | {"pairs": result.speedup and result.speedup.pairs}


class Reporter:
    def pytest_runtest_logreport(self, report: Any) -> None:
        if report.when == "call" or not report.passed:
            say(report.nodeid, report.passed, report.longreprtext[-1500:])

    def pytest_collectreport(self, report: Any) -> None:
        if report.failed:
            say(report.nodeid, False, report.longreprtext[-1500:])


def tests() -> Iterator[Check]:
    """Only the files that have such tests are collected, since others import what a GPU's machine may lack."""
    paths = [str(path) for path in sorted(ROOT.glob("tests/**/test_*.py")) if "mark.gpu" in path.read_text()]
    status = pytest.main(
        ["-m", "gpu", "-q", "--continue-on-collection-errors", "-p", "no:cacheprovider", *paths], [Reporter()]
    )
    yield "pytest ran", status in (pytest.ExitCode.OK, pytest.ExitCode.TESTS_FAILED), status


def units() -> Iterator[Check]:
    """The card's own products must be inside the envelope of a float32 one, and outside it without their last terms."""
    import torch

    def tf32(a: Any, b: Any) -> Any:
        torch.set_float32_matmul_precision("high")
        try:
            return a @ b
        finally:
            torch.set_float32_matmul_precision("highest")

    def fp8(a: Any, b: Any, fast: bool) -> Any:
        one = torch.ones((), device="cuda")
        return torch._scaled_mm(a, b.t().contiguous().t(), one, one, out_dtype=torch.float32, use_fast_accum=fast)

    wide = partial(torch.mm, out_dtype=torch.float32)
    ways = [
        ("float32", torch.float32, torch.mm, None),
        ("tf32", torch.float32, tf32, "tf32"),
        ("float16", torch.float16, wide, None),
        ("bfloat16", torch.bfloat16, wide, None),
        ("fp8, promoted", torch.float8_e4m3fn, partial(fp8, fast=False), None),
        ("fp8", torch.float8_e4m3fn, partial(fp8, fast=True), "fp8"),
    ]
    for name, dtype, product, precision in ways:
        for draw, depth in ((draw, depth) for draw in (torch.rand, torch.randn) for depth in DEPTHS):
            torch.manual_seed(0)
            a, b = draw(128, depth, device="cuda").to(dtype), draw(depth, 128, device="cuda").to(dtype)
            try:
                results = product(a, b), product(a[:, : depth * 3 // 4].contiguous(), b[: depth * 3 // 4])
            except RuntimeError as error:
                yield name, False, f"this card or this torch has no such product: {error}"[:200]
                break
            close = kv.using(precision=precision).assert_close
            whole, short = (verdict_of(partial(close, c, lambda a, b: a.float() @ b.float(), a, b)) for c in results)
            seen = {"verdict": whole.verdict, "error": whole.error, "without its last terms": short.verdict}
            yield f"{name}, {draw.__name__}, {depth}", whole.verdict == "pass" != short.verdict, seen


def graphs() -> Iterator[Check]:
    import torch

    x, kept = torch.rand(4, 8, device="cuda") + 1, list[Any]()

    def stale(x: Any) -> Any:
        """A replay runs no Python, so it keeps the tensor of the call before the capture."""
        kept.append(x.clone())
        return (kept[-2] if torch.cuda.is_current_stream_capturing() else x) / x.max()

    kernels = {"right": lambda x: x * (1 / x.max()), "stale": stale, "waits for the host": lambda x: x / x.max().item()}
    for name, kernel in kernels.items():
        result = verdict_of(partial(kv.using(probes="given", graph=True).verify, kernel, lambda x: x / x.max(), x))
        yield name, result.verdict == "pass" if name == "right" else result.verdict.failed, account(result)


def sandbox() -> Iterator[Check]:
    problem, kernel = ((ROOT / "examples" / "softmax" / name).read_text() for name in ("problem.py", "fused.py"))
    with tempfile.NamedTemporaryFile() as secret, Session(Options(device="cuda", sandbox=True)) as session:
        result = judged(session, problem, kernel)
        yield "a Triton kernel is timed", bool(result.speedup), account(result) | {"sandbox": result.sandbox}
        result = judged(session, problem, f"open(bytes.fromhex('{secret.name.encode().hex()}'))\n{kernel}")
        yield "a file outside is kept from it", result.verdict == "inconclusive", account(result)


def corpus(share: str) -> Iterator[Check]:
    """A problem's candidates share an oracle, and the problems come in a seeded order, so that any part is a sample."""
    os.environ["NVIDIA_TF32_OVERRIDE"] = "0"  # as on the CPU that pinned them: with TF32, a small fault hides in a conv
    rows, (part, parts) = verdicts.listed([], None), map(int, share.split("/"))
    pinned = {row["candidate"]: row["verdict"] for row in verdicts.read(verdicts.PINNED)}
    slow = {name for name, row in rows.items() if row.get("backend") in ("cpp", "cuda")}  # a build takes a minute
    problems = sorted({os.path.dirname(name) for name in rows})
    random.Random(0).shuffle(problems)
    ours = [name for problem in problems[part - 1 :: parts] for name in rows if os.path.dirname(name) == problem]
    for name, result in verdicts.judged({name: rows[name] for name in sorted(ours, key=slow.__contains__)}, "cuda"):
        yield name, result.verdict == pinned.get(name), account(result) | {"pinned": pinned.get(name), "of": len(ours)}


if __name__ == "__main__":
    try:
        for found in globals()[sys.argv[1].replace("-", "_")](*sys.argv[2:]):
            say(*found)
    except Exception:
        say("it ran to its end", False, traceback.format_exc()[-1500:])
        sys.exit(1)
