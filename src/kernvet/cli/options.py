"""The options that every judging command takes."""

import math
from collections.abc import Callable
from typing import Any

import click

from kernvet import probes
from kernvet.judge.settings import COMPILE_TIMEOUT, TIMEOUT, Settings, as_flag
from kernvet.problems.pair import Problem
from kernvet.results import PRECISIONS, BadInput
from kernvet.targets import TARGETS
from kernvet.timing.plan import BUDGET_SECONDS, EAGER, Plan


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


def _probes(ctx: click.Context, param: click.Parameter, texts: tuple[str, ...]) -> tuple[str, ...]:
    names = tuple(name.strip() for text in texts for name in text.split(",") if name.strip())
    for name in names:
        if name not in probes.NAMES:
            raise click.BadParameter(f"{name!r} is not a probe. They are: {', '.join(probes.NAMES)}.")
        if name == "given" and param.name != "probes":
            raise click.BadParameter("every verdict rests on `given`.")
    return names


def probe_list(flag: str, name: str, text: str) -> Callable[..., Any]:
    return click.option(flag, name, metavar="NAME,...", multiple=True, callback=_probes, help=text)


POSITIVE = Amount(min=0, max=1e6, min_open=True)
JSON = click.option("--json", "as_json", is_flag=True, help="Print JSON alone on standard output.")
JSON_LINES = click.option(
    "--json", "as_json", is_flag=True, help="Print JSON alone on standard output, one result a line."
)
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
OF_A_PROBLEM_FILE = [
    SET,
    MATH_SDPA,
    click.option(
        "--mode",
        type=click.Choice(["eval", "train"]),
        default="eval",
        show_default=True,
        help="The mode of both models.",
    ),
]
OF_JUDGING = [
    click.option("--precision", type=click.Choice(PRECISIONS), help="Allow this cheaper arithmetic."),
    click.option(
        "--atol", type=Amount(min=0), metavar="X", help="Replace the envelope with allclose. --rtol then defaults to 0."
    ),
    click.option(
        "--rtol", type=Amount(min=0), metavar="X", help="Replace the envelope with allclose. --atol then defaults to 0."
    ),
    probe_list("--skip", "skip", "Do not run these probes."),
    click.option("--backward", is_flag=True, help="Demand gradients, even of a candidate with no backward of its own."),
    click.option("--graph", is_flag=True, help="Capture a graph, and replay it with other values and lengths."),
    click.option("--deterministic", is_flag=True, help="Demand the same bits from identical calls."),
    click.option(
        "--target",
        type=click.Choice(list(TARGETS)),
        metavar="GPU",
        help="Without a GPU, also build Triton kernels for this one, such as sm_90 or gfx942.",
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
OF_THE_SANDBOX = [
    click.option(
        "--sandbox", is_flag=True, help="Confine each candidate: no network, and none of your files but its own."
    ),
    click.option("--sandbox-read", metavar="PATH", multiple=True, help="Let --sandbox show this too, read-only."),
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


def split(path: str, seed: int, mode: str, overrides: dict[str, str], **rest: Any) -> tuple[Problem, Settings]:
    math_sdpa = rest.pop("math_sdpa", False)
    return Problem(path, seed, mode, overrides, math_sdpa=math_sdpa), settings_of(**rest)


def settings_of(**rest: Any) -> Settings:
    if "timing" in rest.get("allow", ()):
        raise click.UsageError("--allow timing excuses nothing: use --no-timing.")
    if "no_timing" in rest:
        plan = Plan(*(rest.pop(name) for name in ("baseline", "cache", "budget")))
        rest |= {"timing": not rest.pop("no_timing"), "plan": plan}
    try:
        return Settings(**rest).vetted(as_flag)
    except BadInput as error:
        raise click.UsageError(str(error)) from None
