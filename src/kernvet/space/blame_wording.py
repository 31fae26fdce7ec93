"""Turn the terms that survived into those that are stated: no wider than the failures shown, and easy to read."""

import math
from collections.abc import Iterator, Sequence

from kernvet.space.blame_moves import Moves
from kernvet.space.conditions import Among, Bound, Relation, Term, Terms, holds, is_exception
from kernvet.space.config import Config

MIRRORED = {"<": ">", "<=": ">="}  # `s_kv < s_q` reads better as `s_q > s_kv`


def stated(moves: Moves, terms: Terms, failures: Sequence[Config]) -> Terms:
    found: list[Term] = []
    for name in moves.names:
        own = [term for term in terms if term.knobs == (name,)]
        found += _of_knob(moves, name, own, moves.ordered(name, {c[name] for c in failures})) if own else ()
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
    yield from (_tight(moves, bound, shown) for bound in bounds)
    yield from (term for term in own if not isinstance(term, Bound) and not is_exception(term))
    if exceptions:
        yield Among(name, exceptions, wanted=False)


def _tight(moves: Moves, bound: Bound, shown: tuple) -> Bound:
    """The threshold at the last value that failed, or at the one beyond it where that is rounder."""
    name, edge = bound.knob, min(shown) if bound.lower else max(shown)
    beyond = moves.between(name, -math.inf, edge) if bound.lower else moves.between(name, edge, math.inf)
    if beyond and name in moves.integers:
        last = beyond[-1] if bound.lower else beyond[0]
        if last & -last > edge & -edge:
            return Bound(name, ">" if bound.lower else "<", last)
    return Bound(name, ">=" if bound.lower else "<=", edge)
