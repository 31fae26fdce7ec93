"""Holds the conditions that blame states against the planted ones."""

import itertools
import random
from collections.abc import Iterable, Iterator, Sequence

from kernvet.space.blame import Cause, causes
from kernvet.space.config import Config
from kernvet.space.draws import is_valid, knob_at
from planting.faults import Planted, plant
from planting.finders import CASES
from planting.spaces import COMPARED

BUDGET = 300  # runs for shrinking or blame
GRADES = ("equal", "split", "narrower", "absent", "false")
HARD = (
    "two causes, one signature",
    "a crash masks a wrong result",
    "fails half the time",
    "fails 9 times in 10",
    "likelier with size",
    "a product of sizes",
)


def around(fault: Planted, centres: Iterable[Config]) -> Iterator[Config]:
    """Every config one knob from a centre. A pool alone would miss a threshold that is off by one."""
    for centre in centres:
        for name in fault.space.knobs:
            for value in knob_at(fault.space, centre, name).ordered:
                yield Config({**centre, name: value})


def grade(fault: Planted, found: Sequence[Cause], planted: int = 1) -> str:
    """False: a condition holds where no fault lies. Narrower: some of the fault lies outside. Split: in more parts."""
    stated = [cause for cause in found if cause.condition is not None]
    if not stated:
        return "absent"
    centres = [*(cause.smallest for cause in stated), *itertools.islice(filter(fault.shows, fault.pool), 2)]
    errors = {
        "false" if said else "narrower"
        for config in itertools.chain(fault.pool, around(fault, centres))
        if (said := any(cause.matches(config) for cause in stated)) != fault.shows(config)
        and is_valid(fault.space, config)
    }
    return min(errors, default="equal" if len(stated) <= planted else "split")


def luck(config: Config) -> float:
    return random.Random(repr(config)).random()


def hard(kind: str, label: str, pool: Sequence[Config], rng: random.Random) -> tuple[str, int, str]:
    """Blame where one conjunction is not the whole truth. Each planted fault is among the failures that it is given."""
    fault, other = plant(label, rng.randint(2, 3), pool, rng), plant(label, rng.randint(2, 3), pool, rng)
    space, (a, b) = fault.space, COMPARED[label][0]
    either = Planted(space, {(): f"({fault.source}) or ({other.source})"}, pool)
    product = Planted(space, {(): f"c.{a} * c.{b} > {rng.choice([4096, 10000, 30000])}"}, pool)
    run, planted, truth = {
        "two causes, one signature": (either.run, [fault, other], either),
        "a crash masks a wrong result": (lambda c: "crash" if other.shows(c) else fault.run(c), [fault, other], either),
        "fails half the time": (lambda c: fault.run(c) if luck(c) < 0.5 else None, [fault], fault),
        "fails 9 times in 10": (lambda c: fault.run(c) if luck(c) < 0.9 else None, [fault], fault),
        "likelier with size": (lambda c: fault.run(c) if luck(c) > 0.97 ** c[b] else None, [fault], fault),
        "a product of sizes": (product.run, [product], product),
    }[kind]
    shown = (c for each in planted for c in itertools.islice(filter(run, filter(each.shows, pool)), 2))
    seen, runs = {config: run(config) for config in [*pool[: 2 * CASES : 2], *shown]}, []
    found = causes(space, seen, lambda config: runs.append(config) or run(config), budget=BUDGET)
    return grade(truth, found, len(planted)), len(runs), f"{truth.source}\n{'':9} {'; '.join(map(str, found))}"
