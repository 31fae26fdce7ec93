"""The probes of interpreted kernels: does the real compiler accept them, do they race, is every tuning right?"""

from collections.abc import Sequence

from kernvet.core.case import Case, Emulation
from kernvet.core.options import Options
from kernvet.core.result import Code
from kernvet.core.words import listed
from kernvet.probes.outcome import Outcome
from kernvet.probes.probe import Context, NoCases, Probe

TUNING_PATIENCE = 12.0  # small tiles, and the trial launches, cost more than the call that fitted
MOST_CONFIGS = 2**16  # far more than any budget reaches; a worker may claim any number
MOST_RACES = 6  # of one launch, as the interpreter tests no more
RACING_PATIENCE = 20.0  # tracking accesses and confirming a race cost more than the call that fitted


class Interpreted(Probe):
    def names(self, context: Context) -> Sequence[str]:
        if not context.launches.programs:
            raise NoCases("no Triton or CUDA kernel was interpreted")
        return ["own"]

    def gaps(self, context: Context, outcomes: Sequence[Outcome]) -> list[tuple[Code, str]]:
        return [(Code.UNSEEN, gap) for outcome in outcomes for gap in outcome.launches.unchecked]


# Is every configuration right that the autotuner could choose, both after its trial launches and without them?


class Autotune(Interpreted):
    name, noun = "autotune", "configuration"
    least, effort = 2, 15.0

    def names(self, context: Context) -> Sequence[str]:
        if not context.launches.native:
            super().names(context)
        if not context.launches.tunes:
            raise NoCases("no kernel has a choice of configurations")
        return [str(number) for number in range(min(context.launches.configs, MOST_CONFIGS))]

    def case(self, name: str, options: Options) -> Case | None:
        if not name.isdecimal():
            return None
        return Case(self.name, name, own=True, fresh=True, emulation=Emulation(TUNING_PATIENCE, config=int(name)))


# Does an interpreted kernel's result depend on the order in which its programs run, or with a target its warps?


class Races(Interpreted):
    name = "races"

    def case(self, name: str, options: Options) -> Case | None:
        if name != "own" and not name.isdecimal():
            return None
        emulation = Emulation(
            RACING_PATIENCE, target=options.target, unlucky=True, race=0 if name == "own" else int(name)
        )
        poison = "finite" if options.target else None  # or a stale load may find an earlier call's right answer
        return Case(self.name, name, own=True, poison=poison, emulation=emulation)

    def further(self, outcomes: Sequence[Outcome]) -> list[str]:
        """A harmless race must not hide the next one of its launch."""
        raced = len(outcomes[0].launches.raced) if outcomes[0].held else 0
        return [str(number) for number in range(1, min(raced, MOST_RACES))]

    def held(self, context: Context, outcomes: Sequence[Outcome]) -> str:
        launches, parties = outcomes[0].launches, "programs or warps" if context.options.target else "programs"
        parties = "threads" if launches.is_cuda else parties
        found = "none that changes the result" if launches.raced else f"none between {parties}"
        return found + (", as far as they could be tracked" if launches.unchecked else "")

    def notes(self, outcomes: Sequence[Outcome]) -> list[str]:
        harmless = [race for outcome in outcomes if outcome.held for race in outcome.launches.raced]
        return [f"a race that left the result right: {race}" for race in harmless[:1]]


# Does the real compiler, Triton's or nvcc, accept what the interpreter ran, and does it fit the GPU that was named?


class Compile(Interpreted):
    name = "compile"

    def names(self, context: Context) -> Sequence[str]:
        if context.launches.is_cuda and not context.options.target:
            told = f"the host's compiler built it; with {context.problem.spell('target')}, nvcc does too"
            raise NoCases(told, Code.UNASKED)
        return super().names(context)

    def case(self, name: str, options: Options) -> Case | None:
        emulation = Emulation(compile_first=True, target=options.target)
        return Case(self.name, name, own=True, fresh=True, emulation=emulation) if name == "own" else None

    def held(self, context: Context, outcomes: Sequence[Outcome]) -> str:
        if target := context.options.target:
            return f"for {target}: {listed(outcomes[0].launches.compiled) or 'nothing could be built'}"
        return f"accepted by the compiler's front end; {context.problem.spell('target')} builds for a GPU"

    def unmet(self, context: Context, outcomes: Sequence[Outcome], summary: str) -> str | None:
        return next(iter(outcomes[0].launches.unchecked), None if outcomes[0].judged else summary) if outcomes else None
