"""Plant faults of 2 to 4 knobs in realistic spaces, and count the cases needed to find, shrink and explain them.

python benchmarks/planted.py [--faults 100] [--seed 0] [--hard 6] [--list]

No kernel runs: a fault is a predicate over the config. A case is one distinct valid config, for every tool.
"""

import argparse
import itertools
import random
import statistics
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

from planting.faults import Planted, minimal, plant
from planting.finders import CASES, MOST, by_hypothesis, first, planned
from planting.grading import BUDGET, GRADES, HARD, grade, hard
from planting.spaces import SPACES, uniform

from kernvet.space.blame import causes
from kernvet.space.config import Config
from kernvet.space.moves import Moves
from kernvet.space.shrink import Ledger, Shrinker

WITHIN = (16, 64, 128, MOST)
POOL = 1500  # configs of each kind, weighted and uniform, on which conditions are compared


def measure(fault: Planted, seed: int, plans: dict[str, list[Config]]) -> dict[str, Any]:
    rng = random.Random(f"uniform/{seed}")
    row: dict[str, Any] = {tool: first(fault, configs) for tool, configs in plans.items()}
    row["plain random draws"] = first(fault, (uniform(fault.space, rng) for _ in itertools.count()))
    row["Hypothesis"], peer_runs, peer_result = by_hypothesis(fault, seed)
    configs = plans["kernvet plan"]
    at = row["kernvet plan"]
    if at is None:
        return row
    best, start = minimal(fault), configs[at - 1]
    shrinker = Shrinker(Moves(fault.space, [start]), Ledger({start: "wrong"}, fault.run, BUDGET), start)
    shrinker.finish()
    seen = {config: fault.run(config) for config in configs[: max(at, CASES)]}
    runs: list[Config] = []
    found = causes(fault.space, seen, lambda config: runs.append(config) or fault.run(config), budget=BUDGET)
    row |= {"grade": grade(fault, found), "blame runs": len(runs), "said": "; ".join(map(str, found))}
    if peer_result is not None:
        row["shrinking"] = {
            "kernvet shrink": (shrinker.ledger.runs, shrinker.best == best),
            "kernvet causes, condition included": (len(runs), any(cause.smallest == best for cause in found)),
            "Hypothesis": (peer_runs, peer_result == best),
        }
    return row


def table(head: Sequence[Any], rows: Iterable[Sequence[Any]]) -> None:
    for row in (head, ["---"] * len(head), *rows):
        print("| " + " | ".join(map(str, row)) + " |")
    print()


def spread(counts: Sequence[float]) -> list[str]:
    return [f"{statistics.median(counts):g}", f"{sorted(counts)[len(counts) * 9 // 10]:g}"] if counts else ["-", "-"]


def report(rows: list[dict[str, Any]], harder: dict[str, list[tuple[str, int]]]) -> None:
    def finding(tool: str) -> list[Any]:
        counts = [row[tool] or float("inf") for row in rows]
        return [tool, *(sum(count <= limit for count in counts) for limit in WITHIN), spread(counts)[0]]

    tools = ["kernvet plan", "kernvet plan, triples", "plain random draws", "Hypothesis"]
    table([f"finding {len(rows)} faults", *(f"within {n}" for n in WITHIN), "median cases"], map(finding, tools))
    both = [row["shrinking"] for row in rows if "shrinking" in row]
    table(
        [f"shrinking the {len(both)} that both found", "median runs", "90th percentile", "truly minimal"],
        ([t, *spread([row[t][0] for row in both]), sum(row[t][1] for row in both)] for t in (both[0] if both else ())),
    )
    graded = {"those found above": [(row["grade"], row["blame runs"]) for row in rows if "grade" in row], **harder}
    table(["conditions", "faults", *GRADES, "median runs", "90th percentile"], itertools.starmap(tally, graded.items()))


def tally(kind: str, results: Sequence[tuple[str, int]]) -> list[Any]:
    grades = Counter(grade for grade, _ in results)
    return [kind, len(results), *(grades[grade] for grade in GRADES), *spread([runs for _, runs in results])]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--faults", type=int, default=100)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--hard", type=int, default=6, help="faults of each harder kind")
    parser.add_argument("--list", action="store_true", help="print each fault beside what was said of it")
    options = parser.parse_args()
    if options.faults < 1:
        parser.error("--faults must be 1 or more")
    rng = random.Random(options.seed)
    pools = {
        label: [c for at in range(POOL) for c in (space.draw(seed=-2, index=at), uniform(space, rng))]
        for label, space in SPACES.items()
    }
    plans: dict[tuple[str, int], dict[str, list[Config]]] = {}
    rows = []
    for number in range(options.faults):
        label, size = list(SPACES)[number % 3], 2 + number // 3 % 3
        fault = plant(label, size, pools[label], rng)
        seed = 1000 * options.seed + number // 36  # a plan is costly, so twelve faults share one
        if (label, seed) not in plans:
            pairs, triples = (planned(SPACES[label], seed, strength) for strength in (2, 3))
            plans[label, seed] = {"kernvet plan": pairs, "kernvet plan, triples": triples}
        rows.append(measure(fault, 1000 * options.seed + number, plans[label, seed]))
        if options.list:
            print(f"{rows[-1].get('grade', 'not found'):9} {fault.source}\n{'':9} {rows[-1].get('said', '')}")
    harder: dict[str, list[tuple[str, int]]] = {}
    for kind, number in itertools.product(HARD, range(options.hard)):
        label = list(SPACES)[number % 3]
        graded, runs, said = hard(kind, label, pools[label], random.Random(f"{options.seed}/{kind}/{number}"))
        harder.setdefault(kind, []).append((graded, runs))
        if options.list:
            print(f"{graded:9} {kind}: {said}")
    report(rows, harder)


if __name__ == "__main__":
    main()
