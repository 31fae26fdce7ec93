"""Holds the corpus's correct candidates to the pairs that `kernvet tolerance` gives, on draws that it has not seen.

python benchmarks/tolerance.py [--only NAME,...] [--draws 5] [--backends torch,triton]
"""

import argparse
from collections import defaultdict
from pathlib import Path

import peers  # installs the interpreter
import torch
from detection import read_manifest

from kernvet.contracts.advice import Tolerance
from kernvet.core.options import Options
from kernvet.judge.session import Session
from kernvet.problems.pair import Problem
from kernvet.tools.tolerance import advise

CORPUS = Path(__file__).with_name("corpus")
SETTINGS = Options(device="cpu")


def used(path: Path, candidate: Path, pairs: dict[str, Tolerance], seed: int) -> float:
    """The largest share of its tolerance that any element takes, with new weights and inputs."""
    models = peers.Models(path, candidate, seed)
    expected, actual = (side.tensors for side in models.outputs(models.draw(seed)))
    worst = 0.0
    for name in pairs.keys() & expected.keys():
        right, got = (side[name].to(torch.complex128) for side in (expected, actual))
        share = (got - right).abs() / (pairs[name].atol + pairs[name].rtol * right.abs())
        worst = max(worst, float(share.nan_to_num(torch.inf).masked_fill(got == right, 0.0).max()))
    return worst


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--only", type=lambda text: text.split(","), help="problems")
    parser.add_argument("--draws", type=int, default=5)
    parser.add_argument("--backends", type=lambda text: text.split(","), default=["torch", "triton"])
    options = parser.parse_args()
    problems, shares = defaultdict(list), []
    for row in read_manifest(CORPUS):
        chosen = row["problem"] in (options.only or [row["problem"]]) and row["backend"] in options.backends
        if chosen and row["kind"] == "correct":
            problems[CORPUS / row["problem"] / "problem.py"].append(row["file"])
    with Session(SETTINGS) as session:
        for path, files in problems.items():
            advice = advise(session, Problem(str(path)))
            pairs = {need.output: need.needed for need in advice.outputs if need.needed}
            spelled = "; ".join(f"atol={pair.atol:g}, rtol={pair.rtol:g}" for pair in pairs.values())
            print(f"{path.parent.name}: {spelled or advice.reason or 'no tolerance is meaningful'}")
            for file in files if pairs else ():
                found = [used(path, path.with_name(file), pairs, seed + 1) for seed in range(options.draws)]
                shares += found
                print(f"  {max(found):5.2f}  {file}", flush=True)
    print(f"{sum(share > 1 for share in shares)} of {len(shares)} runs of correct kernels fail allclose")


if __name__ == "__main__":
    main()
