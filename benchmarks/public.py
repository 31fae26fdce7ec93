"""Verdicts on files that no one here wrote, from checkouts that you supply.

python benchmarks/public.py problems KERNELBENCH [--count 30]    each problem against itself as ModelNew
python benchmarks/public.py kernels LLMKERNEL [--count 30]       generated Triton kernels that a GPU harness accepted
"""

import argparse
import json
import multiprocessing
import os
import random
import statistics
import tempfile
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from kernvet.judge.session import Session
from kernvet.judge.settings import Settings
from kernvet.problems.suite import Problem, Suite
from kernvet.results import BadInput

LEVELS = ("level1", "level2", "level3")
Pair = tuple[Path, Path]


def problems(checkout: Path, level: str, scratch: Path) -> list[Pair]:
    pairs = []
    for problem in sorted((checkout / "KernelBench" / level).glob("*.py")):
        candidate = scratch / f"{level}_{problem.name}"
        candidate.write_bytes(problem.read_bytes() + b"\n\nModelNew = Model\n")
        pairs.append((problem, candidate))
    return pairs


def kernels(checkout: Path, level: str, scratch: Path) -> list[Pair]:
    pairs = set()
    for path in (checkout / "results" / level).glob("*/evaluation/eval_*.json"):
        evaluation, folder = json.loads(path.read_text()), path.parents[1]
        if evaluation.get("runnable") and "candidate_file" in evaluation:
            candidate = folder / "code" / Path(evaluation["candidate_file"]).name
            pairs.add((checkout / "KernelBench" / level / f"{folder.name}.py", candidate))
    return sorted(pair for pair in pairs if all(path.is_file() for path in pair))


def judge(pair: Pair, precision: str | None) -> dict:
    with Session(Settings(precision=precision, timing=False)) as session:
        try:
            return session.check(Suite(Problem(str(pair[0])), str(pair[1]))).to_json()
        except BadInput as error:
            return {"candidate": str(pair[1]), "verdict": "broken", "reason": str(error), "findings": [], "seconds": 0}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("what", choices=["problems", "kernels"])
    parser.add_argument("checkout", type=Path)
    parser.add_argument("--count", type=int, default=30, help="a third from each level")
    parser.add_argument("--seed", type=int, default=0, help="of the sample")
    parser.add_argument("--jobs", type=int, default=2)
    parser.add_argument("--json", type=Path, help="keep every result in this file")
    options = parser.parse_args()
    # The harness that accepted these kernels had a tolerance that lets TF32 through.
    find, precision = (problems, None) if options.what == "problems" else (kernels, "tf32")
    os.environ.setdefault("OMP_NUM_THREADS", str(max(1, (os.cpu_count() or 1) // options.jobs)))
    results = []
    with (
        tempfile.TemporaryDirectory() as scratch,
        ProcessPoolExecutor(options.jobs, multiprocessing.get_context("spawn")) as pool,
    ):
        found, rng = [find(options.checkout, level, Path(scratch)) for level in LEVELS], random.Random(options.seed)
        sample = [pair for pairs in found for pair in rng.sample(pairs, min(len(pairs), options.count // len(LEVELS)))]
        for result in pool.map(judge, sample, [precision] * len(sample)):
            results.append(result)
            why = result["findings"][0]["message"] if result["findings"] else result["reason"] or ""
            print(f"{result['verdict']:<12} {result['seconds']:5.1f} s  {result['candidate']}  {why}", flush=True)
            if options.json:
                options.json.write_text(json.dumps(results))
    print(dict(Counter(result["verdict"] for result in results)))
    print(f"median {statistics.median(result['seconds'] for result in results):.1f} s")


if __name__ == "__main__":
    main()
