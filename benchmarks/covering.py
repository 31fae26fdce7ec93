"""The size of `Space.cover` beside PICT's and the best known, on the usual models.

    python benchmarks/covering.py

The best known sizes are from Colbourn's tables and pairwise.org. Exits 1 if a row is larger than PICT's.
"""

import itertools
import math
import sys
import time

import kernvet as kv

# Each model maps a number of values to the number of knobs that have it; then strength, best known, PICT.
MODELS = [
    ({3: 4}, 2, 9, 12),
    ({3: 13}, 2, 15, 19),
    ({2: 100}, 2, 10, 16),
    ({10: 20}, 2, 155, 213),
    ({4: 15, 3: 17, 2: 29}, 2, 28, 38),
    ({3: 6}, 3, 33, 47),
    ({4: 6}, 3, 64, 111),
    ({5: 7}, 3, 170, 242),
]


def measure(model: dict[int, int], strength: int) -> tuple[int, float]:
    """The rows, once they are checked to cover the model, and the CPU seconds that they took."""
    sizes = {f"k{size}_{place}": size for size, count in model.items() for place in range(count)}
    start = time.process_time()
    rows = kv.Space(**{name: kv.Choice(range(size)) for name, size in sizes.items()}).cover(strength)
    seconds = time.process_time() - start
    for names in itertools.combinations(sizes, strength):
        held = {tuple(row[name] for name in names) for row in rows}
        assert len(held) == math.prod(sizes[name] for name in names), f"{names} are not covered"
    return len(rows), seconds


def main() -> int:
    print("| model | strength | best known | PICT | kernvet | CPU seconds |\n|---|---|---|---|---|---|")
    larger = False
    for model, strength, best, pict in MODELS:
        rows, seconds = measure(model, strength)
        name = " ".join(f"{size}^{count}" for size, count in model.items())
        print(f"| {name} | {strength} | {best} | {pict} | {rows} | {seconds:.2f} |", flush=True)
        larger |= rows > pict
    return int(larger)


if __name__ == "__main__":
    sys.exit(main())
