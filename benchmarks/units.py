"""Holds the model of matrix units against recordings, and the envelope against the model.

python benchmarks/units.py recordings FOLDER
python benchmarks/units.py products [--seed N] [ARCHITECTURE...]

FOLDER is `model_validation` of north-numerical-computing/MATLAB-tensor-core: GPU/FORMAT/{a,b,c,d}_*.txt.
"""

import argparse
import sys
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch
from matrix_units import DTYPES, UNITS, dots, matmul, widened_dots

from kernvet.contracts.compare import compare
from kernvet.contracts.comparison import Comparison, Standing
from kernvet.numerics import formats
from kernvet.numerics.envelope import Envelope, Truth

GPUS = {"V100": "volta", "A100": "ampere", "A2": "ampere", "Ada": "ada", "L40S": "ada"}
GPUS |= {"H100": "hopper", "H200": "hopper", "B200": "blackwell"}
DEPTHS = (16, 64, 256, 1024, 1536, 4096, 6144, 16384, 49152, 65536)  # the loss is largest halfway up a binade
SIDE = 16
PROMOTED = 128


# Recordings


def floats(path: Path, base: int) -> np.ndarray:
    words = [[int(word, base) for word in line.split()] for line in path.read_text().splitlines()]
    return np.array(words, np.uint32).view(np.float32).astype(np.float64).T


def matches(folder: Path) -> Iterator[tuple[str, int, int]]:
    """For each format of the result: how many of one GPU's recordings the model gives, and how many there are."""
    gpu, form = folder.parent.name, folder.name.lower()
    a, b = (floats(folder / f"{name}_{gpu}_{folder.name}.txt", 16) for name in "ab")
    (start,) = floats(folder / f"c_{gpu}_fp32.txt", 2)
    architecture, is_fp8 = GPUS[gpu], DTYPES[form].itemsize == 1
    for path in sorted(folder.glob("d_*.txt")):
        (recorded,), result = floats(path, 2), path.stem.rpartition("_")[2]
        addend = start.astype(np.float16).astype(np.float64) if result == "fp16" else start
        if is_fp8 and (architecture, result) == ("hopper", "fp32"):  # by `wgmma`, which was given no addend
            modelled = dots(UNITS[architecture][form], form, a, b, np.zeros_like(start))
        elif is_fp8 and architecture != "ada":
            modelled = widened_dots(a, b, addend, result)
        else:
            modelled = dots(UNITS[architecture][form], form, a, b, addend, result)
        yield f"{gpu} {form} into {result}", int((modelled.view(np.int64) == recorded.view(np.int64)).sum()), len(start)


def recordings(root: Path) -> bool:
    found = [row for gpu in GPUS for folder in sorted(root.glob(f"{gpu}/*/")) for row in matches(folder)]
    if not found:
        sys.exit(f"{root} holds no recordings: it should have folders such as H100/fp16.")
    for name, equal, count in [*found, (f"{len(found)} sets", *np.sum([row[1:] for row in found], 0))]:
        print(f"{name:24} {equal:,} of {count:,}")
    return all(equal == count for _, equal, count in found)


# Products


def word(comparison: Comparison) -> str:
    if comparison.standing is not Standing.INSIDE:
        return f"{comparison.standing.upper()} {comparison.score:.2f}"
    return "blurred" if comparison.blurred else f"{comparison.score:.2f}"


def judged(architecture: str, a: torch.Tensor, b: torch.Tensor, promote: int | None, precision: str | None) -> str:
    """The product's score, and the shortest block of K whose loss is outside: on a CPU, and on that unit."""

    def run(context: object) -> dict[str, torch.Tensor]:
        with context:
            return {"output": a.float() @ b.float()}

    truth, product, cells = Truth(run), matmul(architecture, a, b, promote), []
    for arithmetic in (formats.Arithmetic(), formats.Arithmetic(units=getattr(formats, architecture.upper()))):
        envelope = Envelope(truth, arithmetic.allowing(precision), 0)
        short = ((n, product - a[:, -n:].float() @ b[-n:].float()) for n in 2 ** np.arange(4, 17) if n <= len(b))
        seen = (n for n, result in short if compare(envelope, {"output": result}).standing is Standing.OUTSIDE)
        cells.append(f"{word(compare(envelope, {'output': product}))}/{next(seen, '-')}")
    return " ".join(cells)


def products(architectures: list[str], seed: int) -> None:
    print("unit", "operands", "promoted", "precision", "draw", *DEPTHS, sep="\t")
    swept = set()
    for architecture in architectures:
        for form in (form for form, unit in UNITS[architecture].items() if (form, unit) not in swept):
            swept.add((form, UNITS[architecture][form]))
            short = getattr(UNITS[architecture][form], "bits", 24) < 23
            ways = [(PROMOTED, None), (None, "fp8")] if short else [(None, "tf32" if form == "tf32" else None)]
            for way, draw in ((way, draw) for way in ways for draw in (torch.rand, torch.randn)):
                torch.manual_seed(seed)
                pairs = ((draw(SIDE, k).to(DTYPES[form]), draw(k, SIDE).to(DTYPES[form])) for k in DEPTHS)
                cells = [judged(architecture, a, b, *way) for a, b in pairs]
                print(architecture, form, *way, draw.__name__, *cells, sep="\t", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    commands = parser.add_subparsers(dest="command", required=True)
    commands.add_parser("recordings").add_argument("folder", type=Path)
    swept = commands.add_parser("products")
    swept.add_argument("architectures", nargs="*")
    swept.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    if args.command == "recordings":
        sys.exit(not recordings(args.folder))
    if unknown := set(args.architectures) - set(UNITS):
        parser.error(f"no model of {min(unknown)}. Choose from {', '.join(UNITS)}.")
    products(args.architectures or list(UNITS), args.seed)


if __name__ == "__main__":
    main()
