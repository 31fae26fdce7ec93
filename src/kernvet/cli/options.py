"""The options that every judging command takes."""

import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import click

from kernvet import probes
from kernvet.core.options import BUDGET_SECONDS, COMPILE_TIMEOUT, EAGER, LIMITS, TIMEOUT, Options, as_flag, options_of
from kernvet.core.result import PRECISIONS, BadInput
from kernvet.core.targets import TARGETS
from kernvet.problems.definitions import definition, search, workloads
from kernvet.problems.gpu_mode import manifest
from kernvet.problems.pair import Pair, Problem, read_values, require_file
from kernvet.problems.text import is_json
from kernvet.space.flags import require_settable

# Of a problem that is a definition.
FILE = click.option(
    "--workloads",
    "workloads_file",
    metavar="FILE",
    help="A definition's workloads.  [default: those beside it, or in its dataset]",
)
SOME = click.option(
    "--workload",
    "uuids",
    metavar="UUID",
    multiple=True,
    help="Judge only this workload; its start will do. May be repeated.",
)
ONE = click.option("--workload", "uuid", metavar="UUID", help="The workload, if FILE is a definition.")
TOLERANCE = click.option(
    "--workload-tolerance", is_flag=True, help="Replace the envelope with each workload's max_atol and max_rtol."
)
Lists = dict[str, list[Any]]


def spread(pairs: list[Pair], path: str | None, uuids: Sequence[str]) -> list[Pair]:
    """The pairs of one problem, at each of its workloads. Whatever is wrong with those is said before any is run."""
    problem = pairs[0].problem
    if manifest.is_manifest(problem.path) and not path:
        tests = manifest.problems_of(problem, uuids)
        return [replace(p, problem=replace(p.problem, workload=test.workload)) for test in tests for p in pairs]
    if not is_json(problem.path) or problem.suite is not None:
        if solution := next((pair.candidate for pair in pairs if is_json(pair.candidate)), None):
            raise BadInput(f"{solution} is JSON, and a solution needs a definition. {problem.path} is not one.")
        if path or uuids:
            raise BadInput(f"--workloads and --workload are for a definition, and {problem.path} is not one.")
        return pairs
    require_file(problem.path)
    defined, spread = definition.read(problem.path), []
    for chosen in search.problems_of(problem, path, uuids):
        for pair in pairs:
            workloads.Workload(defined, chosen.workload or {}, pair.problem.overrides).require_files()
            spread.append(replace(pair, problem=replace(pair.problem, workload=chosen.workload)))
    return spread


def tolerances(problem: Problem, settings: Options) -> dict[str, Any]:
    """The settings that --workload-tolerance stands for."""
    if problem.workload is None or not is_json(problem.path):
        raise BadInput(f"--workload-tolerance is for a definition, and {problem.path} is not one.")
    if settings.tolerances:
        raise BadInput("--workload-tolerance sets --atol and --rtol. Give one or the other.")
    return dict(zip(("atol", "rtol"), workloads.tolerances(problem.workload), strict=True))


def _lists(ctx: click.Context, param: click.Parameter, texts: tuple[str, ...]) -> Lists:
    """Of --env and --sweep, which judge a candidate once for each setting."""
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


class Amount(click.FloatRange):
    """A finite number: click's range lets NaN and infinity through."""

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        number = super().convert(value, param, ctx)
        if not math.isfinite(number):
            self.fail(f"{value} is not a finite number.", param, ctx)
        return number


def _assignments(ctx: click.Context, param: click.Parameter, texts: tuple[str, ...]) -> dict[str, str]:
    pairs = [text.partition("=") for text in texts]
    for text, (name, _, value) in zip(texts, pairs, strict=True):
        if not (name.strip() and value.strip()):
            raise click.BadParameter(f"{text!r} is not NAME=VALUE.")
    return {name.strip(): value.strip() for name, _, value in pairs}


def _names(ctx: click.Context, param: click.Parameter, texts: tuple[str, ...]) -> str:
    return ",".join(texts)


def probe_list(flag: str, name: str, text: str) -> Callable[..., Any]:
    return click.option(flag, name, metavar="NAME,...", multiple=True, callback=_names, help=text)


POSITIVE = Amount(min=0, max=1e6, min_open=True)
JSON = click.option("--json", "as_json", is_flag=True, help="Print JSON alone on standard output.")
JSON_LINES = click.option(
    "--json", "as_json", is_flag=True, help="Print JSON alone on standard output, one result a line."
)
VERBOSE = click.option("--verbose", "-v", is_flag=True, help="Give each probe a line of its own in the report.")
SEED = click.option("--seed", type=int, default=0, show_default=True, help="Decides every input and weight.")
DEVICE = click.option(
    "--device", default="auto", show_default=True, help="cpu, or cuda, npu, mlu or gcu with an optional :N."
)
OF_A_RUN = [JSON_LINES, SEED, DEVICE]
SET = click.option(
    "--set",
    "overrides",
    metavar="NAME=VALUE",
    multiple=True,
    callback=_assignments,
    help="Override a constant of the problem, as for a quick check at a small size. Those computed from it follow.",
)
MATH_SDPA = click.option("--math-sdpa", is_flag=True, help="Run torch's attention on its math backend, on both sides.")
MODE = click.option(
    "--mode", type=click.Choice(["eval", "train"]), default="eval", show_default=True, help="The mode of both models."
)
OF_A_PROBLEM_FILE = [SET, MATH_SDPA, MODE]
OF_JUDGING = [
    click.option("--precision", type=click.Choice(PRECISIONS), help="Allow this cheaper arithmetic."),
    click.option(
        "--atol", type=Amount(min=0), metavar="X", help="Replace the envelope with allclose. --rtol then defaults to 0."
    ),
    click.option(
        "--rtol", type=Amount(min=0), metavar="X", help="Replace the envelope with allclose. --atol then defaults to 0."
    ),
    probe_list("--skip", "skip", "Do not run these probes."),
    probe_list("--require", "require", f"Make these limits failures: {', '.join(LIMITS)}."),
    click.option("--backward", is_flag=True, help="Demand gradients, even of a candidate with no backward of its own."),
    click.option("--graph", is_flag=True, help="Capture a graph, and replay it with other values and lengths."),
    click.option("--deterministic", is_flag=True, help="Demand the same bits from identical calls."),
    click.option(
        "--target",
        type=click.Choice(list(TARGETS)),
        metavar="GPU",
        help="Without a GPU, also build Triton and CUDA kernels for this one, such as sm_90 or gfx942.",
    ),
    click.option(
        "--timeout",
        type=POSITIVE,
        metavar="SECONDS",
        default=TIMEOUT,
        show_default=True,
        help="For one call, compiling aside.",
    ),
    click.option(
        "--compile-timeout",
        type=POSITIVE,
        metavar="SECONDS",
        default=COMPILE_TIMEOUT,
        show_default=True,
        help="For the compiling that one import or call sets off.",
    ),
    click.option(
        "--memory-limit",
        type=POSITIVE,
        metavar="GIB",
        help="Host memory for the candidate.  [default: 8 on a CPU, and at most half of the machine's]",
    ),
]


REQUIRE_KERNEL = click.option(
    "--require-kernel", is_flag=True, help="A candidate cheats unless a kernel of its own makes the output."
)
CONFINES = "Confine each candidate: no network, and none of your files but its own."
OF_THE_SANDBOX = [
    click.option("--sandbox", is_flag=True, help=CONFINES),
    click.option("--sandbox-read", metavar="PATH", multiple=True, help="Let the sandbox show this too, read-only."),
]
OF_TIMING = [
    click.option("--no-timing", is_flag=True, help="Do not time the candidates that pass."),
    click.option(
        "--baseline",
        default=EAGER,
        show_default=True,
        metavar="eager|compile|FILE",
        help="Time against the reference, the reference under torch.compile, or another candidate.",
    ),
    click.option(
        "--cache",
        type=click.Choice(["cold", "warm"]),
        help="Whether the cache is flushed before each timed call.  [default: cold on a GPU, warm on a CPU]",
    ),
    click.option(
        "--budget",
        type=POSITIVE,
        metavar="SECONDS",
        default=BUDGET_SECONDS,
        show_default=True,
        help="For timing one candidate, if its interval is not narrow sooner.",
    ),
]


def timing(command: Callable[..., Any]) -> Callable[..., Any]:
    return _with(OF_TIMING, command)


def judging(command: Callable[..., Any]) -> Callable[..., Any]:
    return _with([*OF_A_RUN, *OF_A_PROBLEM_FILE, *OF_JUDGING, REQUIRE_KERNEL, *OF_THE_SANDBOX], command)


def running(command: Callable[..., Any]) -> Callable[..., Any]:
    return _with([*OF_A_RUN, *OF_JUDGING], command)


def _with(options: list[Any], command: Callable[..., Any]) -> Callable[..., Any]:
    for option in reversed(options):
        command = option(command)
    return command


def split(path: str, seed: int, mode: str, overrides: dict[str, str], **rest: Any) -> tuple[Problem, Options]:
    math_sdpa = rest.pop("math_sdpa", False)
    return Problem(path, seed, mode, overrides, math_sdpa=math_sdpa), vetted(**rest)


def vetted(**rest: Any) -> Options:
    rest["timing"] = not rest.pop("no_timing", False)
    try:
        return options_of(rest, as_flag, probes.NAMES)
    except BadInput as error:
        raise click.UsageError(str(error)) from None
