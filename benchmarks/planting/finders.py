"""The cases that each tool runs before it meets a fault."""

import itertools
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

import hypothesis
from hypothesis import strategies as st

from kernvet.space.config import Config
from kernvet.space.draws import knob_at
from kernvet.space.knobs import Int, Knob
from kernvet.space.space import Space, plan
from planting.faults import Planted

CASES = 64  # draws in a plan, before its top-ups
MOST = 512  # cases after which a fault counts as not found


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
    return distinct(itertools.chain((entry.config for entry in plan(space, seed, CASES, strength)), more))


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
