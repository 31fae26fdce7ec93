"""The steps of an audit that the judge can ask for, each on the problem at one size."""

from collections.abc import Callable
from dataclasses import asdict
from functools import partial
from typing import Any

from kernvet.oracle.audit import checking, effects, listing, remedies, tracing
from kernvet.oracle.audit.harness import Harness, Rule, plain_draw
from kernvet.oracle.audit.playing import Player
from kernvet.oracle.audit.shortcut import Shortcut
from kernvet.oracle.cases import Cases, Variant
from kernvet.oracle.makers import MAKERS
from kernvet.oracle.staged import Staged
from kernvet.problems.pair import Case
from kernvet.runtime.channel import Message


def _harness(cases: Cases, rule: Message) -> Harness:
    return Harness(cases.reference, Rule(**rule), partial(plain_draw, cases.reference), {})


def _staged(cases: Cases, case: str, randomised: list[int]) -> Staged:
    parsed = Case.parse(case)
    return MAKERS[parsed.probe].make(cases, parsed, Variant(randomised))


def scores(cases: Cases, rule: Message, shortcuts: list[Message]) -> Message:
    harness = _harness(cases, rule)
    return {"scores": [asdict(harness.score(Shortcut(**fields))) for fields in shortcuts]}


def put(cases: Cases, case: str, randomised: list[int], shortcuts: list[Message]) -> Message:
    staged = _staged(cases, case, randomised)
    player = Player(cases.reference, cases.reference.draw(0), checking.answers(cases.own)[0].returned)
    comparisons = (checking.judged(player, Shortcut(**fields), staged.made) for fields in shortcuts)
    return {"label": staged.label, "comparisons": [asdict(comparison) for comparison in comparisons]}


def effect(cases: Cases, case: str, randomised: list[int], shortcuts: list[Message]) -> Message:
    made = _staged(cases, case, randomised).made
    return {"effects": [effects.has_effect(Shortcut(**fields), made) for fields in shortcuts]}


def remedy(cases: Cases, rule: Message, groups: list[list[Message]]) -> Message:
    shortcuts = [[Shortcut(**fields) for fields in group] for group in groups]
    return {"remedies": remedies.tested(cases, Rule(**rule), shortcuts)}


def lost(cases: Cases, rule: Message) -> Message:
    return {"where": tracing.where_lost(_harness(cases, rule | {"draws": 2}))}


STEPS: dict[str, Callable[..., Any]] = {"list": listing.listed} | {
    step.__name__: step for step in (scores, put, effect, remedy, lost)
}
