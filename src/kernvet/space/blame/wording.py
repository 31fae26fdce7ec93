"""Turn the terms that survived into those that are stated: no wider than the failures shown, and easy to read."""

import math
from collections.abc import Iterator, Sequence
from itertools import islice

from kernvet.space.config import Config
from kernvet.space.shrinking.conditions import Among, Bound, Relation, Term, Terms, holds, is_exception
from kernvet.space.shrinking.moves import Moves

REACH = 1024  # values searched for the next one that the knob's other terms allow
MIRRORED = {"<": ">", "<=": ">="}  # `s_kv < s_q` reads better as `s_q > s_kv`


def stated(moves: Moves, terms: Terms, failures: Sequence[Config]) -> Terms:
    found: list[Term] = []
    for name in moves.names:
        own = [term for term in terms if term.knobs == (name,)]
        if own and name in moves.comparable:
            own = list(_of_knob(moves, name, own, moves.ordered(name, {config[name] for config in failures})))
        found += own
    return (*found, *(_upright(term) for term in terms if len(term.knobs) > 1))


def _upright(term: Term) -> Term:
    if isinstance(term, Relation) and term.comparison in MIRRORED:
        return Relation(term.other, MIRRORED[term.comparison], term.knob)
    return term


def _of_knob(moves: Moves, name: str, own: list[Term], shown: tuple) -> Iterator[Term]:
    allowed = [value for value in moves.ladder(name) if holds(own, {name: value})]
    exceptions = moves.ordered(name, {v for t in own if isinstance(t, Among) and not t.wanted for v in t.values})
    if name not in moves.numbers or (len(allowed) == 1 and moves.short(name)):
        others = tuple(value for value in moves.ladder(name) if value not in allowed)
        yield Among(name, shown) if len(shown) <= len(others) + 1 else Among(name, others, wanted=False)
        return
    bounds = sorted((term for term in own if isinstance(term, Bound)), key=lambda term: not term.lower)
    forms = [term for term in own if not isinstance(term, Bound) and not is_exception(term)]
    lowest = moves.ordered(name, moves.ladder(name))[: len(exceptions)]
    if exceptions and exceptions == lowest and not bounds and name in moves.integers:
        bounds, exceptions = [Bound(name, ">", exceptions[-1])], ()
    yield from (_tight(moves, bound, shown, forms) for bound in bounds)
    yield from forms
    if exceptions:
        yield Among(name, exceptions, wanted=False)


def _tight(moves: Moves, bound: Bound, shown: tuple, forms: list[Term]) -> Bound:
    """The threshold at the last value that failed, or at the one beyond it where that is rounder."""
    name, edge = bound.knob, min(shown) if bound.lower else max(shown)
    beyond = moves.between(name, -math.inf, edge) if bound.lower else moves.between(name, edge, math.inf)
    outward = islice(reversed(beyond) if bound.lower else beyond, REACH if name in moves.integers else 0)
    last = next((value for value in outward if holds(forms, {name: value})), None)
    if last is not None and (last in (0, 1) or last & -last > edge & -edge):
        return Bound(name, ">" if bound.lower else "<", last)
    return Bound(name, ">=" if bound.lower else "<=", edge)
