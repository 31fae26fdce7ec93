"""Plant faults of 2 to 4 knobs in realistic spaces, and count the cases needed to find, shrink and explain them.

python benchmarks/planted.py [--faults 100] [--seed 0] [--hard 6] [--list]

No kernel runs: a fault is a predicate over the config. A case is one distinct valid config, for every tool.
"""

import argparse
import itertools
import random
import statistics
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import hypothesis
from hypothesis import strategies as st

from kernvet.space.blame import Cause, causes
from kernvet.space.config import Config
from kernvet.space.editing import is_valid, knob_at
from kernvet.space.knobs import Choice, Knob
from kernvet.space.numbers import Int
from kernvet.space.planning import plan
from kernvet.space.shrinking import shrink
from kernvet.space.space import Space

CASES = 64  # draws in a plan, before its top-ups
MOST = 512  # cases after which a fault counts as not found
WITHIN = (16, 64, 128, MOST)
BUDGET = 300  # runs for shrinking or blame
POOL = 1500  # configs of each kind, weighted and uniform, on which conditions are compared
COMMONEST = 0.1  # a fault that more of the pool shows than this is too easy to tell the tools apart
GRADES = ("equal", "split", "narrower", "absent", "false")
HARD = (
    "two causes, one signature",
    "a crash masks a wrong result",
    "fails half the time",
    "fails 9 times in 10",
    "likelier with size",
    "a product of sizes",
)

FLAG = Choice([False, True])
RARE = Choice({False: 3, True: 1})
SPACES = {
    "attention": Space(
        dtype=Choice({"float16": 2, "bfloat16": 4, "float8": 1}),
        layout=Choice({"dense": 2, "padded": 1, "ragged": 1}),
        mask=Choice({"none": 2, "causal": 2, "left": 1, "right": 1, "band": 2}),
        backward=FLAG,
        sink=RARE,
        bias=RARE,
        batch=Int(1, 8, favourites=[1, 4]),
        heads=Int(1, 8),
        kv_heads=lambda c: Choice([n for n in range(1, 9) if c.heads % n == 0]),
        s_q=Int(1, 1024),
        s_kv=Int(1, 1024),
        d_v=Int(8, 256, step=8, favourites=[64, 128, 256]),
    )
    .where(lambda c: c.dtype != "float8" or c.d_v % 16 == 0)
    .where(lambda c: not (c.bias and c.layout == "ragged")),
    "matmul": Space(
        dtype=Choice({"float32": 1, "float16": 3, "bfloat16": 3, "int8": 1}),
        epilogue=Choice({"none": 4, "bias": 2, "relu": 1, "gelu": 1}),
        transpose_a=RARE,
        transpose_b=FLAG,
        accumulate=RARE,
        split_k=Choice({1: 4, 2: 1, 4: 1, 8: 1}),
        block=Int(16, 128, pow2=True),
        m=Int(1, 512),
        n=Int(1, 512),
        k=lambda c: Int(c.split_k, 512, favourites=[64, 256]),
    ).where(lambda c: c.dtype != "int8" or c.epilogue != "gelu"),
    "paged": Space(
        cache=Choice({"float16": 3, "bfloat16": 3, "float8": 1}),
        rope=Choice({"none": 2, "half": 1, "interleaved": 1}),
        graph=FLAG,
        alibi=RARE,
        shared_prefix=RARE,
        page=Choice({1: 1, 16: 4, 32: 2, 64: 1}),
        batch=Int(1, 16),
        group=Int(1, 8, pow2=True),
        d=Int(16, 256, step=16, favourites=[64, 128]),
        new=Int(1, 64),
        context=lambda c: Int(c.new, 2048),
    )
    .where(lambda c: not c.alibi or c.rope == "none")
    .where(lambda c: not c.shared_prefix or c.batch > 1),
}
COMPARED = {"attention": [("s_q", "s_kv")], "matmul": [("m", "n"), ("m", "k")], "paged": [("new", "context")]}


def uniform(space: Space, rng: random.Random) -> Config:
    """What a hand-written suite does: the same weights, uniform numbers, and another try if a constraint refuses."""
    while True:
        values: dict[str, Any] = {}
        for name in space.knobs:
            knob = knob_at(space, values, name)
            weights = list(knob.weights.values()) if isinstance(knob, Choice) else None
            values[name] = rng.choices(knob.ordered, weights)[0]
        config = Config(values)
        if all(rule.function(config) for rule in space.rules):
            return config


@dataclass
class Planted:
    """A fault, as Python source: it shares no code with the conditions that are compared with it."""

    space: Space
    terms: dict[tuple[str, ...], str]
    pool: Sequence[Config]

    def __post_init__(self) -> None:
        self.source = " and ".join(self.terms.values())
        self.knobs = [name for name in self.space.knobs if any(name in names for names in self.terms)]
        self.shows: Callable[[Any], bool] = predicate(self.source)

    def run(self, config: Config) -> str | None:
        return "wrong" if self.shows(config) else None


def predicate(source: str) -> Callable[[Any], bool]:
    return eval(f"lambda c: bool({source})")


def term(name: str, values: Sequence[Any], rng: random.Random) -> str:
    if len(values) <= 5:
        return f"c.{name} in {tuple(rng.sample(values, rng.choice([1, 1, min(2, len(values) - 1)])))}"
    tiles = [value for value in values[1:-1] if not value & (value - 1)]
    tile, some = rng.choice(tiles), tuple(sorted(rng.sample([*tiles, values[-1]], min(3, len(tiles)))))
    forms = [f"> {tile}", f"> {rng.choice(values[1:-1])}", f"< {tile}", f"% {tile} != 0", f"% {tile} == 0"]
    forms += [f"== {rng.choice([values[0], tile])}", f"not in {some}", f"& (c.{name} - 1)"]
    return f"c.{name} {rng.choice(forms)}"


def plant(label: str, size: int, pool: Sequence[Config], rng: random.Random) -> Planted:
    """A fault that some configs of the pool show, and whose every term matters."""
    space = SPACES[label]
    while True:
        terms: dict[tuple[str, ...], str] = {}
        if rng.random() < 0.25:
            a, b = rng.choice(COMPARED[label])
            terms[a, b] = f"c.{a} {rng.choice(['>', '<', '==', '!='])} c.{b}"
        free = [name for name in space.knobs if not any(name in names for names in terms)]
        for name in rng.sample(free, size - 2 * len(terms)):
            widest = max((knob_at(space, config, name).ordered for config in pool[:40]), key=len)
            terms[name,] = term(name, list(widest), rng)
        fault = Planted(space, terms, pool)
        count = sum(map(fault.shows, pool))
        rests = (" and ".join(["True", *(t for t in terms.values() if t != gone)]) for gone in terms.values())
        if 0 < count <= COMMONEST * len(pool) and all(sum(map(predicate(rest), pool)) > count for rest in rests):
            return fault


def minimal(fault: Planted) -> Config:
    """The first failing config in the order of shrinking, by a depth-first search that skips only what cannot fail."""
    space, names = fault.space, list(fault.space.knobs)
    checks = [(max(map(names.index, knobs)), predicate(source)) for knobs, source in fault.terms.items()]

    def possible(values: dict[str, Any]) -> bool:
        config = Config(values)
        for rule in space.rules:
            with suppress(AttributeError):  # it reads a knob that comes later
                if not rule.function(config):
                    return False
        return all(check(config) for last, check in checks if last == len(values) - 1)

    # The knobs that a rule or another knob reads. Any other can keep its simplest value.
    coupled = {*fault.knobs, "dtype", "layout", "heads", "split_k", "rope", "batch", "d_v", "new", "epilogue"}

    def extend(values: dict[str, Any]) -> Iterator[dict[str, Any]]:
        if len(values) == len(names):
            yield values
            return
        name = names[len(values)]
        for value in knob_at(space, values, name).ordered[: None if name in coupled else 1]:
            if possible(values | {name: value}):
                yield from extend(values | {name: value})

    return Config(next(extend({})))


def first(fault: Planted, configs: Iterable[Config]) -> int | None:
    return next((at for at, config in enumerate(itertools.islice(configs, MOST), 1) if fault.shows(config)), None)


def distinct(configs: Iterable[Config]) -> list[Config]:
    found: dict[Config, None] = {}
    for config in configs:
        found[config] = None
        if len(found) == MOST:
            break
    return list(found)


def planned(space: Space, seed: int, strength: int) -> list[Config]:
    """A plan, and then further draws."""
    more = (space.draw(seed=seed, index=index) for index in itertools.count(CASES))
    return distinct(itertools.chain((entry.config for entry in plan(space, seed, CASES, strength).entries), more))


def strategy(space: Space) -> st.SearchStrategy[Config]:
    """The space as a user of Hypothesis would write it: `sampled_from`, `integers` and `assume`."""

    def of(knob: Knob) -> st.SearchStrategy[Any]:
        if isinstance(knob, Int) and not knob.pow2:
            return st.integers(knob.low // knob.step, knob.high // knob.step).map(knob.step.__mul__)
        return st.sampled_from(knob.ordered)

    fixed = {name: of(knob) for name, knob in space.knobs.items() if isinstance(knob, Knob)}

    @st.composite
    def configs(draw: st.DrawFn) -> Config:
        values: dict[str, Any] = {}
        for name in space.knobs:
            values[name] = draw(fixed[name] if name in fixed else of(knob_at(space, values, name)))
        config = Config(values)
        hypothesis.assume(all(rule.function(config) for rule in space.rules))
        return config

    return configs()


def by_hypothesis(fault: Planted, seed: int) -> tuple[int | None, int, Config | None]:
    """Cases to find, further cases to shrink, and the result. A config that it repeats is counted once."""
    ran: dict[Config, bool] = {}
    last: list[Config] = []

    @hypothesis.seed(seed)
    @hypothesis.settings(
        max_examples=MOST,
        database=None,
        deadline=None,
        phases=[hypothesis.Phase.generate, hypothesis.Phase.shrink],
        suppress_health_check=list(hypothesis.HealthCheck),
        report_multiple_bugs=False,
        verbosity=hypothesis.Verbosity.quiet,
    )
    @hypothesis.given(strategy(fault.space))
    def test(config: Config) -> None:
        ran[config] = fault.shows(config)
        if ran[config]:
            last[:] = [config]
            raise AssertionError

    with suppress(AssertionError):
        test()
    found = first(fault, ran)
    return found, len(ran) - (found or 0), last[0] if found else None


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
    shrunk = shrink(fault.space, start, fault.run, budget=BUDGET, seen={start: "wrong"})
    seen = {config: fault.run(config) for config in configs[: max(at, CASES)]}
    runs: list[Config] = []
    found = causes(fault.space, seen, lambda config: runs.append(config) or fault.run(config), budget=BUDGET)
    row |= {"grade": grade(fault, found), "blame runs": len(runs), "said": "; ".join(map(str, found))}
    if peer_result is not None:
        row["shrinking"] = {
            "kernvet shrink": (shrunk.runs, shrunk.config == best),
            "kernvet causes, condition included": (len(runs), any(cause.smallest == best for cause in found)),
            "Hypothesis": (peer_runs, peer_result == best),
        }
    return row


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
