"""`--env` and `--sweep`, which judge a candidate once for each setting."""

import itertools
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Any

import click

from kernvet.problems.pair import Pair, Problem
from kernvet.problems.variants import read_values
from kernvet.results import BadInput
from kernvet.space.flags import require_settable

Lists = dict[str, list[Any]]


def _lists(ctx: click.Context, param: click.Parameter, texts: tuple[str, ...]) -> Lists:
    found: Lists = {}
    for text in texts:
        name, equals, values = text.partition("=")
        if not (name and equals):
            raise click.BadParameter(f"{text!r} is not {param.metavar}.")
        found[name] = list(dict.fromkeys([*found.get(name, []), *read_values(values)]))
    return found


def _flags(ctx: click.Context, param: click.Parameter, texts: tuple[str, ...]) -> Lists:
    found = _lists(ctx, param, texts)
    try:
        for name in found:
            require_settable(name, None)
    except BadInput as error:
        raise click.BadParameter(str(error)) from None
    return found


def _flag(ctx: click.Context, param: click.Parameter, texts: tuple[str, ...]) -> dict[str, str | None]:
    first, *others = _settings(_flags(ctx, param, texts))
    if others:
        raise click.BadParameter("a replay takes one value for each variable.")
    return first


def _sizes(ctx: click.Context, param: click.Parameter, texts: tuple[str, ...]) -> Lists:
    found = _lists(ctx, param, texts)
    if empty := [name for name, values in found.items() if not all(value and value.strip() for value in values)]:
        raise click.BadParameter(f"a value of {empty[0]} is missing.")
    return {name.strip(): [value.strip() for value in values] for name, values in found.items()}


ENV = click.option(
    "--env",
    "flags",
    metavar="NAME=A,B",
    multiple=True,
    callback=_flags,
    help="Judge with each of these values of an environment variable. One may be `unset`.",
)
ONE_ENV = click.option(
    "--env", "flags", metavar="NAME=VALUE", multiple=True, callback=_flag, help="Set this for the candidate."
)
SWEEP = click.option(
    "--sweep",
    metavar="NAME=A,B",
    multiple=True,
    callback=_sizes,
    help="Judge and time at each of these values of a constant, and end with a table.",
)


def pairs(problem: Problem, candidates: Iterable[str], flags: Lists, sweep: Lists) -> list[Pair]:
    if both := sweep.keys() & problem.overrides.keys():
        raise click.UsageError(f"--set and --sweep both name {min(both)}.")
    return [
        Pair(replace(problem, overrides={**problem.overrides, **sizes}), candidate, environment, tuple(sizes))
        for sizes, candidate, environment in itertools.product(_settings(sweep), candidates, _settings(flags))
    ]


def _settings(lists: Mapping[str, list[Any]]) -> Iterator[dict[str, Any]]:
    return (dict(zip(lists, values, strict=True)) for values in itertools.product(*lists.values()))
