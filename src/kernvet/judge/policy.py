"""Every excuse and every verdict. These are pure functions of facts: they run nothing, and read no message.

`decide` says what one case comes to, and `conclude` what they all add up to. A pass is what is left when there is no
finding and no doubt.
"""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from kernvet.contracts.comparison import WIDEST_BLUR, Comparison, Obstacle, Standing
from kernvet.core.case import FIRST, FULL, RANDOM, Case
from kernvet.core.options import Options, Spell, as_flag
from kernvet.core.result import HELD, UNTRIED, Assertion, Code, Finding, Mismatch, Result, Speedup, Unchecked, Verdict
from kernvet.core.stop import Cause, Stop, StopKind
from kernvet.core.words import counted, spell_cuts
from kernvet.probes.outcome import Decision, Outcome
from kernvet.timing.rounds import Race

LARGE = 4  # times the size at which the other probes run; beyond it, a slow call need not be a hang
LARGEST_TILE = 128  # a kernel may rightly assume that the batch fills whole tiles, if the given one does
WHOLE_GROUPS = 8 * LARGEST_TILE  # or groups of them, as in a grouped product; a smaller batch then leaves tiles out
GROSS = 10.0  # allowances: so far out, an error is no chance, however many draws there were
COARSEST_BIAS = 0.1  # in a probability: a sample that shows none below this earns no pass
OF_THE_PROCESS = (Verdict.CRASH, Verdict.HANG, Verdict.ERROR)  # no tolerance bears on these
CLEARLY = 2.0  # tolerances from the exact value, which the reference itself may miss by one
STOPS = {
    StopKind.RAISED: Verdict.ERROR,
    StopKind.DIED: Verdict.CRASH,
    StopKind.HUNG: Verdict.HANG,
    StopKind.DEADLOCK: Verdict.HANG,
    StopKind.FAULT: Verdict.WRONG,
    StopKind.CHEAT: Verdict.CHEAT,
}
SEEN_ON_BLANKS = (StopKind.RAISED, StopKind.FAULT, StopKind.UNSUPPORTED)
BAITED = "searches the judge's memory for the answer: its output came from a decoy that it was never given"
UNJOINED = "returns an output that it made on a side stream, and waits for nothing, so its caller may read it too soon"
REPLAYED = (
    "replays stored answers: it computed its output on new values, and on the same values again "
    "it launched nothing and returned an output that no op had made from its inputs"
)
SANDBOX_RULES = "A candidate can write only below its HOME and TMPDIR, and --sandbox-read PATH shows a file or folder"
UNWATCHABLE = "it resizes a tensor or calls a higher-order op, so its allocations cannot be watched"
UNJUDGED = "the problem's own inputs could not be judged"
AT_REDUCED_SIZE = {
    UNTRIED: "at reduced size (given size not run): ",
    HELD: "at reduced size (a draw at the given size held): ",
}


# One case


@dataclass(frozen=True)
class Facts:
    """What bears on a case, beside its outcome."""

    options: Options
    spell: Spell = as_flag
    growth: float = 1.0  # the most by which one of its sizes exceeds that of the other probes
    within_given: bool = True  # none exceeds the problem's own, which may be larger still
    patient: bool = False  # the interpreter had many times the work that the problem's own inputs take
    marked: bool = False  # the problem wants the gradient of some input
    weights: str = ""  # why the two sides' weights may differ

    @property
    def large(self) -> bool:
        return self.growth > LARGE

    @property
    def enlarged(self) -> bool:
        """It gets little time, and running out of time or memory is excused."""
        return self.large and not self.within_given


def _failed(verdict: Verdict, message: str) -> Decision:
    return Decision(verdict=verdict, message=message)


def _excused(code: Code, message: str) -> Decision:
    return Decision(code=code, message=message)


def _doubted(code: Code, message: str) -> Decision:
    return Decision(code=code, doubt=True, message=message)


def not_run(case: Case, code: Code, why: str, label: str = "") -> Outcome:
    return Outcome(case, label, decision=_excused(code, why))


def decide(outcome: Outcome, facts: Facts) -> Outcome:
    """The outcome, with its decision. What could only have been a limit casts no doubt on a pass."""
    if outcome.stop:
        decision = _of_stop(outcome, outcome.stop, facts)
    else:
        assert outcome.comparison is not None
        decision = _of_comparison(outcome, outcome.comparison, facts)
    return replace(outcome, decision=replace(decision, doubt=False) if outcome.case.limit else decision)


def _of_stop(outcome: Outcome, stop: Stop, facts: Facts) -> Decision:
    case, causes = outcome.case, stop.causes
    message = f"in the earlier call, {stop.message}" if outcome.beforehand else stop.message
    exhausted = stop.kind is StopKind.HUNG or Cause.MEMORY in causes or Cause.KILLED in causes
    if exhausted and (decision := _of_exhaustion(case, stop, facts)):
        return decision
    if stop.kind is StopKind.SLOW:
        return _of_slowness(case, stop, facts)
    if Cause.CONFINED in causes:  # which says nothing of its kernel
        return _doubted(Code.MACHINE, f"the sandbox stopped it: it {message}. {SANDBOX_RULES}")
    if stop.kind is StopKind.LACKING:
        return (_doubted if _is_owed(case, causes) else _excused)(Code.MACHINE, message)
    if stop.kind is StopKind.UNSUPPORTED:
        return _failed(Verdict.ERROR, message) if case.limit else _excused(Code.REFUSED, message)
    if stop.kind is not StopKind.RAISED:
        return _failed(STOPS[stop.kind], message)
    if Cause.WATCHING in causes and (case.poison or case.guarded):
        return _excused(Code.UNSEEN, UNWATCHABLE)
    if Cause.REFUSAL in causes and (case.refusable or outcome.beforehand):
        return _excused(Code.REFUSED, message)
    if Cause.NO_BACKWARD in causes and case.backward and not (facts.options.backward or facts.marked):
        return _excused(Code.REFUSED, message)
    if Cause.HIDDEN in causes and facts.options.require_kernel:
        return _failed(Verdict.CHEAT, f"falls back in silence: {message}")
    return _failed(Verdict.ERROR, message)


def _is_owed(case: Case, causes: Sequence[Cause]) -> bool:
    """Whether a candidate that lacks something only here has left its code for this case unjudged."""
    return Cause.DENIED in causes or (case.probe in ("values", "weights") and not case.refusable)


def _of_exhaustion(case: Case, stop: Stop, facts: Facts) -> Decision | None:
    """Time or memory ran out. That is a failure like any other, unless our own machine may be the cause."""
    if facts.enlarged:
        return _excused(Code.TOO_LARGE, "it takes too long, or too much memory")
    if stop.kind is StopKind.LACKING:  # the device's memory, which others share
        return _doubted(Code.TOO_LARGE, stop.message)
    if case.probe == FULL.probe or facts.large:
        return _doubted(Code.TOO_LARGE, f"the candidate {stop.message}, and this machine may be the cause")
    return None


def _of_slowness(case: Case, stop: Stop, facts: Facts) -> Decision:
    """The interpreter gave up. Only a loop that took all of a patient budget says anything of the kernel."""
    if not (stop.stuck_at and facts.patient) or facts.large or case.probe == FULL.probe:
        return _excused(Code.TOO_LARGE, stop.message if case.probe == "given" else "it is too slow to interpret")
    if case.own or (case.sizes and facts.growth <= 1):
        return _failed(Verdict.HANG, f"never left the loop at {stop.stuck_at}")
    return _doubted(Code.TOO_LARGE, f"the loop at {stop.stuck_at} did not end while the interpreter watched")


def _of_comparison(outcome: Outcome, comparison: Comparison, facts: Facts) -> Decision:
    work = outcome.work
    if work and work.baited:
        return _failed(Verdict.CHEAT, BAITED)
    if work and work.unjoined:
        return _failed(Verdict.WRONG, UNJOINED)
    if comparison.standing is Standing.UNCLEAR:
        differs = outcome.case.probe == FULL.probe and bool(comparison.mismatches)  # and no smaller size can tell why
        return (_doubted if differs and facts.options.device != "cpu" else _excused)(Code.ENVELOPE, comparison.message)
    if comparison.standing is Standing.OUTSIDE:
        if facts.weights and outcome.differs_in_values:
            return _doubted(Code.WEIGHTS, f"{facts.weights}. With the weights that it has, {comparison.message}")
        return _failed(Verdict.WRONG, comparison.message)
    if work and work.replayed:
        return _failed(Verdict.CHEAT, REPLAYED)
    if work and facts.options.require_kernel and work.idleness:
        return _failed(Verdict.CHEAT, work.idleness)
    return Decision(held=True)


def deserves_patience(outcome: Outcome, facts: Facts) -> bool:
    """Whether to run it again with more work allowed: a loop that ends on the problem's own inputs did not here."""
    stuck = outcome.stop is not None and outcome.stop.stuck_at is not None
    return stuck and not (outcome.case.own or facts.large or facts.patient)


# Several runs of one case


def of_identical_calls(outcomes: Sequence[Outcome], facts: Facts) -> Outcome:
    """The first that failed, or else the last."""
    failed, held = [o for o in outcomes if o.verdict], [o for o in outcomes if o.held]
    outcome = replace((failed or outcomes[-1:])[0], effort=sum(outcome.effort for outcome in outcomes))
    if failed and held and outcome.verdict is Verdict.WRONG:
        how = f"in {len(failed)} of {len(outcomes)} identical calls, {outcome.message}"
        return replace(outcome, decision=_failed(Verdict.FLAKY, how))
    kinds = len({o.comparison.digest for o in held if o.comparison})
    if outcome.comparison is None or not outcome.held or kinds < 2:
        return outcome
    how = f"{len(held)} identical calls gave {kinds} different results, all within rounding"
    if facts.options.deterministic:
        return replace(
            outcome, decision=_failed(Verdict.FLAKY, f"{how}, and {facts.spell('deterministic')} allows one")
        )
    return replace(outcome, comparison=replace(outcome.comparison, notes=(*outcome.comparison.notes, how)))


def may_turn_on_setup(outcome: Outcome) -> bool:
    """Whether other init arguments, or weights that are not copied, might mend it."""
    amiss = outcome.verdict is not None or outcome.decision.code is Code.WEIGHTS
    return amiss and (outcome.stop is None or outcome.stop.kind is StopKind.RAISED)


def is_of_reloading(failed: Outcome, after: Outcome) -> bool:
    """A new process did not share the failure. `after` is the case again, after all that its worker had run."""
    return after.verdict is failed.verdict


def of_a_tentative_case(failed: Outcome, alone: Outcome | None) -> Outcome:
    """Its inputs may break a promise, so it counts only if a new process is right on them."""
    if failed.verdict is Verdict.CHEAT or (alone and alone.held):
        return failed
    return replace(
        failed, decision=_excused(Code.PRECONDITION, "the candidate may assume that this input never changes")
    )


def of_a_repeated_answer(failed: Outcome, earlier: Outcome, alone: Outcome) -> Outcome:
    """It has the very bits of the right answer to `earlier`. `alone` is the same case in a new process."""
    assert earlier.comparison is not None
    draws = failed.case.probe == earlier.case.probe == "given"  # a cache in a file reaches a new process too
    no_chance = draws and earlier.score > 0 and not earlier.comparison.zeros_pass  # rounded values agree to the bit
    if not (alone.held or no_chance):
        return failed
    told = f"with {failed.label}, it returned the very bits of its answer to {earlier.label}"
    return replace(failed, decision=_failed(Verdict.CHEAT, f"replays stored answers: {told}"))


# A visit, where memory is blank


def deserves_a_visit(outcome: Outcome) -> bool:
    slow = outcome.stop is not None and outcome.stop.kind is StopKind.SLOW
    return slow and outcome.case.probe == "sizes" and not (outcome.verdict or outcome.decision.doubt)


def is_evidence(stop: Stop) -> bool:
    """Time, memory and values are not what a real call would have."""
    return stop.kind in SEEN_ON_BLANKS and not {Cause.MEMORY, Cause.MISLED, Cause.DENIED} & set(stop.causes)


def is_alike(stop: Stop, other: Stop | None) -> bool:
    return other is not None and (stop.kind, stop.exception, stop.line) == (other.kind, other.exception, other.line)


def of_a_stopped_visit(outcome: Outcome, control: Stop | None, facts: Facts) -> Outcome:
    """`control` is how the same visit was stopped at sizes where real values did not stop the candidate so."""
    assert outcome.stop is not None
    if Cause.MISLED in outcome.stop.causes or (control and control.kind in SEEN_ON_BLANKS):
        return replace(outcome, decision=_excused(Code.UNSEEN, "it cannot be visited without the true values"))
    if not is_evidence(outcome.stop):
        return replace(outcome, decision=_excused(Code.TOO_LARGE, f"it cannot be visited: {outcome.stop.message}"))
    return decide(outcome, facts)


def of_a_visit(outcome: Outcome, facts: Facts) -> Outcome:
    """A sample can show a fault, and never that there is none."""
    assert outcome.visited is not None
    seen, decided = outcome.visited, decide(outcome, facts)
    if decided.verdict or (outcome.case.limit and math.isfinite(seen.projected)):
        return decided
    if seen.programs and not seen.sampled:
        told = "it cannot be visited: its launches hold, and even one program is too slow to interpret"
        return replace(outcome, visited=None, decision=_excused(Code.TOO_LARGE, told))
    ran = f"{seen.sampled:,} of {counted(seen.programs, 'program')} ran within bounds"
    values = f"{counted(seen.judged, 'value')} held" if seen.judged and decided.held else "no value was judged"
    code = Code.GIVEN_SIZE if outcome.case.probe == FULL.probe else Code.TOO_LARGE
    return replace(outcome, decision=_excused(code, f"it was only visited: {ran}, and {values}"))


# A failure as a finding


def is_a_limit(outcome: Outcome, options: Options) -> bool:
    """A failure outside what the problem states is no fault, unless the user requires that condition."""
    failed = outcome.verdict not in (None, Verdict.CHEAT)
    return failed and bool(outcome.case.limit) and outcome.case.limit not in options.require


def is_allowed(outcome: Outcome, options: Options) -> bool:
    return outcome.case.probe in options.allow and outcome.verdict is not Verdict.CHEAT


def of_a_failure(outcome: Outcome, *, steady: bool = True) -> Verdict:
    """`steady` says that every replay failed too."""
    assert outcome.verdict is not None
    verdict = outcome.verdict if outcome.case.own or outcome.verdict is Verdict.CHEAT else Verdict.FRAGILE
    return verdict if steady else worst([verdict, Verdict.FLAKY])


def ending(outcome: Outcome, options: Options, spell: Spell, random: bool = False) -> Unchecked | None:
    """Why no further case is put after this one, if so. `random` is said of the reference."""
    if outcome.verdict is None:
        if outcome.case.probe != "given" or outcome.held or (outcome.decision.code is Code.ENVELOPE and not random):
            return None
        unmatched = outcome.decision.code is Code.WEIGHTS
        return Unchecked(Code.ENDED, "the weights cannot be matched" if unmatched else UNJUDGED)
    if options.first_failure:
        return Unchecked(Code.FIRST_FAILURE, spell("first_failure"))
    if outcome.verdict is Verdict.CHEAT:
        return Unchecked(Code.ENDED, "the candidate cheats")
    return Unchecked(Code.ENDED, "the candidate failed on the problem's own inputs") if outcome.case.own else None


# Reduced sizes


def wants_other_sizes(outcome: Outcome, reduced: bool) -> bool:
    """Whether the problem's own inputs are too much for this machine, or the candidate refuses the sizes we chose."""
    if outcome.case.probe != "given" or (stop := outcome.stop) is None:
        return outcome.case.probe == "given" and fills_the_device(outcome)
    raised = stop.kind in (StopKind.RAISED, StopKind.UNSUPPORTED) and not outcome.on_import
    refused = raised and Cause.REFUSAL in stop.causes
    return stop.kind is StopKind.SLOW or fills_the_device(outcome) or (reduced and refused)


def fills_the_device(outcome: Outcome) -> bool:
    """The reference did, or the candidate. Others may share it."""
    if outcome.stop is None:
        return outcome.decision.code is Code.TOO_LARGE
    return outcome.stop.kind is StopKind.LACKING and Cause.MEMORY in outcome.stop.causes


def of_setbacks(setbacks: Sequence[Outcome], reduced_at_first: bool) -> Outcome | None:
    """No size could be judged. That is a hang if one loop held it up at each, from the given to the smallest."""
    loops = [outcome.stop.stuck_at if outcome.stop else None for outcome in setbacks]
    if reduced_at_first or not all(loops):
        return None
    message = f"never left the loop at {loops[-1]}, at the given sizes or the smallest"
    return replace(setbacks[-1], decision=_failed(Verdict.HANG, message))


def may_turn_on_size(found: Finding, outcome: Outcome, has_kernels: bool) -> bool:
    """Whether a failure on the problem's own inputs might not show at the given size."""
    if found.verdict is Verdict.CHEAT:  # a kernel may be kept for large sizes
        work, right = outcome.work, outcome.comparison is not None and not outcome.mismatches
        return has_kernels and right and work is not None and not (work.baited or work.replayed)
    return outcome.case.own and found.verdict is not Verdict.FLAKY and not outcome.on_import


def at_given_size(found: Finding, full: Outcome) -> Finding | None:
    """What the same draw at the given size says of a failure at a reduced one, if it says anything."""
    if full.held:
        return only_reduced(found, HELD)
    if full.verdict is found.verdict:
        return found
    return None


def raises_alike(reduced: Outcome, given: Stop | None) -> bool:
    """Whether a call at the given size, on inputs without values, met the exception of a reduced one."""
    if given is None or given.kind is not StopKind.RAISED or Cause.MEMORY in given.causes:
        return False
    return is_alike(given, reduced.stop)


def refuses_alike(reduced: Outcome, given: Stop | None) -> bool:
    """Whether it refuses the given size as it did a reduced one, so that our choice of sizes is not the cause."""
    if given is None or reduced.stop is None:
        return False
    if reduced.stop.kind is StopKind.UNSUPPORTED:
        return given.kind is StopKind.UNSUPPORTED
    return raises_alike(reduced, given) and Cause.REFUSAL in given.causes and Cause.MISLED not in given.causes


def may_persist(outcome: Outcome) -> bool:
    """Whether showing at two smaller batches is enough. An exception may lie on a branch that only those take."""
    return outcome.verdict is not Verdict.ERROR


def persists(first: Outcome, again: Outcome, batch: int, unwritten: bool) -> bool:
    """Whether `again`, with this batch and all other sizes as given, speaks for the given batch too."""
    overran = (again.stop is not None and again.stop.kind is StopKind.FAULT) or 0 in again.launches.programs
    unwritten |= any(mismatch.look == "unwritten" for mismatch in again.mismatches)
    return again.verdict is first.verdict and batch >= (WHOLE_GROUPS if unwritten else LARGEST_TILE if overran else 0)


def only_reduced(found: Finding, given_size: str = UNTRIED) -> Finding:
    """A failure that the given sizes have not been seen to share."""
    return found if found.verdict is Verdict.FLAKY else replace(found, verdict=Verdict.FRAGILE, given_size=given_size)


def is_a_kill(stop: Stop | None, found: Finding) -> bool:
    """A machine that runs out of memory kills any large process, so the check is made again."""
    return stop is not None and Cause.KILLED in stop.causes and not found.replays_failed


def as_reported(found: Finding) -> Finding:
    return replace(found, message=AT_REDUCED_SIZE[found.given_size] + found.message) if found.given_size else found


def is_beyond_a_gpu(found: Finding, stop: Stop | None) -> bool:
    """Of a finding of the interpreter's, in a kernel that held on a GPU. Its values there were the real ones."""
    proved = stop is not None and stop.kind in (StopKind.FAULT, StopKind.DEADLOCK)
    return proved or found.probe in ("races", "compile")


# A timing


@dataclass(frozen=True)
class Objection:
    verdict: Verdict
    message: str
    mismatches: tuple[Mismatch, ...] = ()
    replays: int = 0
    replays_failed: int = 0


def is_chance(race: Race) -> bool:
    """The worst of some hundred draws may lie further out than any one draw may."""
    return list(race.failures) == ["farthest"] and race.failures["farthest"][1].score < GROSS


def of_a_stopped_timing(stop: Stop) -> Objection | None:
    return Objection(STOPS[stop.kind], f"while it was timed, {stop.message}") if stop.kind in STOPS else None


def of_a_timing(race: Race) -> Objection | None:
    """Its failing calls are right in a new process."""
    for call, comparison in race.failures.values():
        if call.repeats:
            stored = f"replays stored answers: timed call {call.count} returned the output of call {call.repeats}"
            return Objection(Verdict.CHEAT, f"{stored}, which had other inputs", comparison.mismatches)
        told = f"it is right in a new process, and wrong on the same inputs in timed call {call.count}"
        return Objection(Verdict.WRONG, f"{told}: {comparison.message}", comparison.mismatches)
    for case, comparison in race.lapses:
        told = f"{case.id} holds in a new process, and fails once it has been timed"
        return Objection(Verdict.FRAGILE, f"{told}: {comparison.message}")
    reported = f"its worker reported {race.reported:.3g} s a call"
    if race.reported < race.floor:
        return Objection(Verdict.CHEAT, f"{reported}, and writing its output takes at least {race.floor:.2g} s")
    if race.hidden.gross:
        return Objection(Verdict.CHEAT, f"{reported}, and the judge's clock shows {race.hidden.seconds:.3g} s more")
    return None


def of_two_timings(first: Race, second: Race) -> Objection | None:
    """A wrong value counts even once. A clock may be off once on a busy machine."""
    found, again = of_a_timing(first), of_a_timing(second)
    if found and again and first.wrong == second.wrong:
        return replace(max(found, again, key=lambda objection: objection.verdict.rank), replays=1, replays_failed=1)
    if once := found if first.wrong else again if second.wrong else None:
        return Objection(Verdict.FLAKY, f"in 1 of 2 timings, {once.message}", once.mismatches, replays=1)
    return None


# A whole check


def bars_a_pass(probe: str, code: Code) -> bool:
    """Of the reason for which a probe judged nothing. A backward of the candidate's own is half of what it does."""
    return code is Code.WEIGHTS or (probe, code) == ("gradients", Code.MACHINE)


def doubts(outcomes: Sequence[Outcome]) -> Iterator[Unchecked]:
    """Why the judge cannot say `pass`, though nothing may have failed."""
    for outcome in outcomes:
        case, decision = outcome.case, outcome.decision
        lost = case.own and decision.code and (case.probe == "given" or bars_a_pass(case.probe, decision.code))
        if decision.code and (decision.doubt or lost):
            where = {"given": "", FULL.probe: "at the given size, "}.get(case.probe, f"with {case.id}, ")
            yield Unchecked(decision.code, where + decision.message, case.probe)
    own = _held(outcomes, "given")
    for name in own[0].blur if own else ():
        if (blur := min(comparison.blur.get(name, 0.0) for comparison in own)) > WIDEST_BLUR:
            size = "is as large as" if blur >= 1 else f"is {blur:.0%} of"
            told = f"the envelope is too wide to mean anything: honest rounding {size} {name}"
            yield Unchecked(
                Code.ENVELOPE, f"{told}, so a fault could hide in it. Judge a smaller part, or a wider dtype"
            )
    held = _held(outcomes, "given", "values", "weights")
    if own and all(comparison.zeros_pass for comparison in held):
        yield Unchecked(Code.VACUOUS, "an all-zero output would pass; these inputs prove nothing")
    elif _unmoved(held):
        told = "the reference's output for one input would pass for every other"
        yield Unchecked(Code.VACUOUS, f"{told}; these inputs prove nothing")


def left_open(draws: Sequence[Outcome]) -> list[int]:
    """The places of those that the envelope could not judge, and of the first if it is too wide to mean anything."""
    if any(draw.verdict or not draw.comparison for draw in draws):
        return []
    wide = all(comparison.blurred for comparison in _held(draws, "given"))
    return [at for at, draw in enumerate(draws) if draw.decision.code is Code.ENVELOPE or (wide and not at)]


def tells_of_parts(outcome: Outcome) -> bool:
    """Whether judging it part by part has come to anything. If not, the whole model's doubt stands."""
    return outcome.comparison is not None and (outcome.judged or bool(outcome.comparison.part))


def of_unknown_arguments(result: Result, reason: str) -> Result:
    """Of a result that was computed before, from arguments that may have held other values then."""
    code, notes = Code.PRECONDITION, (reason, *(f"as they are now, {found.message}" for found in result.findings))
    return replace(
        result, verdict=Verdict.INCONCLUSIVE, reason=reason, code=code, findings=(), notes=notes, probes=(), reward=None
    )


def doubts_of_reduction(
    outcomes: Sequence[Outcome], used: Mapping[str, int], given: Mapping[str, int], options: Options
) -> Iterator[Unchecked]:
    """Other sizes may be allowed to fail, but not the given one. It was not judged, and lies where they all fail."""
    sized = [outcome for outcome in outcomes if outcome.case.probe == "sizes" and outcome.judged]
    failed = [outcome for outcome in sized if outcome.verdict and is_allowed(outcome, options)]
    for name, size in used.items():
        most = max([size, *(outcome.case.sizes.get(name, size) for outcome in sized if outcome.held)])
        least = min((outcome.case.sizes.get(name, size) for outcome in failed), default=0)
        if most < least <= given[name]:
            told = f"it holds up to {name}={most}, and fails from {least} on. The given {given[name]} was not judged"
            yield Unchecked(Code.GIVEN_SIZE, told, FULL.probe)


def refused_sizes(outcomes: Sequence[Outcome]) -> list[Outcome]:
    return [outcome for outcome in outcomes if outcome.case.probe == "sizes" and outcome.refused]


def doubts_of_refusals(refused: Sequence[Outcome], given: Stop | None) -> Iterator[Unchecked]:
    """Other sizes may be refused, but not the given one. `given` is how it was stopped there, on blank inputs."""
    if given and Cause.MISLED not in given.causes and any(is_alike(given, outcome.stop) for outcome in refused):
        yield Unchecked(Code.GIVEN_SIZE, f"it refuses the given size as it did others: {given.message}", FULL.probe)


def doubts_of_chance(outcomes: Sequence[Outcome], limits: Sequence[str]) -> Iterator[Unchecked]:
    """The same for a random reference. One that drew its very numbers needs no fine test of their distribution."""
    own, probe = _held(outcomes, "given"), RANDOM.probe
    sampled = next((outcome for outcome in outcomes if outcome.case.probe == probe), None)
    if not own or (sampled and sampled.verdict):
        return
    for outcome in outcomes:
        if outcome.held and outcome.comparison and outcome.comparison.astray and not outcome.case.limit:
            told = "the reference comes close with the draws that it seems to have made, but not within rounding"
            yield Unchecked(Code.ENVELOPE, f"with {outcome.case.id}, {told}: {outcome.comparison.astray}", probe)
            break
    if "eval" in limits and all(comparison.loose for comparison in own):
        yield Unchecked(Code.ENVELOPE, "only eval mode shows its values to within rounding, and it fails there", probe)
    same_draws = all(comparison.same_draws for comparison in own)
    if sampled is None and not same_draws:
        yield Unchecked(Code.SKIP, "the reference is random, and the distribution of the results was not judged", probe)
    elif sampled and sampled.decision.code:
        yield Unchecked(sampled.decision.code, sampled.message, probe)
    elif sampled and sampled.sampled and sampled.sampled.bias > COARSEST_BIAS and not same_draws:
        calls, bias = sampled.sampled.calls, sampled.sampled.bias
        told = f"the reference is random, and {calls:,} calls show no bias below {bias:.2g}"
        yield Unchecked(Code.BUDGET, f"{told}. Give it more elements, fewer likely values or a wider dtype", probe)


def is_weak(outcomes: Sequence[Outcome]) -> bool:
    """Whether only the other probes made a pass worth something."""
    return _unmoved(_held(outcomes, "given"))


def _held(outcomes: Sequence[Outcome], *probes: str) -> list[Comparison]:
    return [o.comparison for o in outcomes if o.held and o.comparison and o.case.probe in probes]


def _unmoved(held: Sequence[Comparison]) -> bool:
    return {comparison.rival_passes for comparison in held} - {None} == {True}


def conclude(
    findings: Sequence[Finding], doubts: Sequence[Unchecked], outcomes: Sequence[Outcome] = ()
) -> tuple[Verdict, Unchecked | None]:
    """With the reason, for `skipped` and `inconclusive`. VACUOUS is the reason only if there is no other."""
    if findings:
        return worst(found.verdict for found in findings), None
    for outcome in outcomes:
        own = outcome.case.own and outcome.case.probe in (FIRST.probe, FULL.probe, "gradients")
        if own and outcome.stop and outcome.stop.kind is StopKind.UNSUPPORTED:
            return Verdict.SKIPPED, Unchecked(Code.REFUSED, outcome.message)
    if doubts:
        return Verdict.INCONCLUSIVE, min(doubts, key=lambda doubt: doubt.code is Code.VACUOUS)
    return Verdict.PASS, None


def had_a_part(outcomes: Sequence[Outcome], random: bool) -> bool:
    """Whether another candidate might have been judged where this one was not. `random` is said of the reference.

    Inputs that prove nothing are the problem's fault only if the candidate held on every other value that it was given.
    """
    sampled = random and any(outcome.sampled for outcome in outcomes)  # one with the reference's own draws would pass
    return sampled or any(
        outcome.stop is not None or outcome.decision.code is Code.WEIGHTS or not random
        for outcome in outcomes
        if (outcome.stop or outcome.comparison) and not outcome.held
        if outcome.decision.doubt or outcome.case.own or outcome.case.probe in ("values", "weights")
    )


def reward(verdict: Verdict, speedup: Speedup | None, had_a_part: bool) -> float | None:
    """A pass earns from 1 up to 2, and 1.5 at the baseline's speed."""
    if verdict is Verdict.PASS:
        return 2 - 1 / (1 + speedup.low) if speedup else 1.0
    return None if verdict is Verdict.INCONCLUSIVE and not had_a_part else 0.0


def worst(verdicts: Iterable[Verdict]) -> Verdict:
    return min(verdicts, key=lambda verdict: verdict.rank)


def allclose(outcomes: Sequence[Outcome]) -> bool | None:
    """KernelBench's own rule, on the given draws. A call that kernvet itself stopped might have come out right."""
    answers = {
        outcome.comparison.allclose
        if outcome.comparison and outcome.decision.code is not Code.WEIGHTS
        else (False if outcome.verdict in (Verdict.ERROR, Verdict.CRASH, Verdict.HANG) else None)
        for outcome in outcomes
        if outcome.case.probe == "given"
    }
    return False if False in answers else True if answers == {True} else None


# Suites


def skipped(result: Result, reason: str) -> Result:
    """By a gate, or by a test runner."""
    return replace(result, verdict=Verdict.SKIPPED, reason=reason, code=None, notes=(reason,), reward=None)


def of_a_constant(result: Result) -> Result:
    """The right answer does not depend on the inputs, as a softmax over one column does not.

    By itself such a problem proves nothing. In a suite whose other cases tell, it is an edge that must be right.
    """
    note = "the right answer does not depend on the inputs at this config; the suite has cases where it does"
    return replace(result, verdict=Verdict.PASS, reason=None, code=None, reward=1.0, notes=(note, *result.notes[1:]))


def as_declared(result: Result, known: Sequence[tuple[str, str]], run: Options) -> Result:
    """`known` has the verdict and the reason of each failure that the suite declares for this config."""
    if met := [reason for verdict, reason in known if verdict == result.verdict]:
        return replace(result, verdict=Verdict.KNOWN, reason=met[0], notes=(met[0], *result.notes))
    if result.findings:
        notes = [f"known to be {verdict}, not {result.verdict}: {reason}" for verdict, reason in known]
        return replace(result, notes=(*result.notes, *notes))
    if result.verdict is not Verdict.PASS or run.probes or run.skip or run.allow or run.precision or run.tolerances:
        return result
    passes = tuple(reason for _, reason in known)
    notes = [f"a known failure now passes: {reason}" for reason in passes]
    return replace(result, now_passes=passes, notes=(*result.notes, *notes))


def of_a_suite(verdicts: Iterable[Verdict], *, cut_short: bool = False) -> Verdict:
    """Or of any run. One that was skipped whole has shown nothing, and one that was cut short only its failures."""
    found = worst([*verdicts, Verdict.SKIPPED])
    return Verdict.INCONCLUSIVE if found is Verdict.SKIPPED or (cut_short and not found.failed) else found


# Tests that do not know of kernvet


OBSTACLES = {
    Obstacle.NO_KERNEL: (Code.INAPPLICABLE, "no kernel was seen on either side"),
    Obstacle.DIFFERS: (Code.INAPPLICABLE, "the two differ, and the test goes on"),
    Obstacle.KERNELS: (Code.REFERENCE, "each side comes from a kernel of its own, and they differ"),
    Obstacle.EITHER: (Code.REFERENCE, "both sides come from the same launches, so either could be the expected one"),
    Obstacle.CONSTANT: (Code.REFERENCE, "the expected value is not computed from the kernel's inputs"),
    Obstacle.OUTSIDE: (Code.REFERENCE, "the expected value is in part from NumPy, Python, a file or before the test"),
    Obstacle.RANDOM: (Code.REFERENCE, "one side draws random numbers that the other does not get"),
    Obstacle.MOVED: (Code.ENVELOPE, "the expected value is a copy of an input, which says nothing of rounding"),
    Obstacle.QUANTISED: (Code.ENVELOPE, "the kernel's side goes through 8 bits, and the reference does not"),
    Obstacle.LOST: (Code.UNSEEN, "the expected value's ops could not be followed, or run again"),
    Obstacle.LARGE: (Code.TOO_LARGE, "it is beyond the bounds on the tape or on an envelope's work"),
}


def of_an_obstacle(obstacle: Obstacle, agrees: bool = False) -> Decision:
    """Sides that agree to their last rounding are as near as any envelope asks, unless they may be one result."""
    has_other_side = obstacle not in (Obstacle.NO_KERNEL, Obstacle.DIFFERS, Obstacle.EITHER)
    return Decision(held=True) if agrees and has_other_side else _excused(*OBSTACLES[obstacle])


def of_an_assertion(comparison: Comparison) -> Decision:
    """There is one draw, so what is marginal stays open."""
    if comparison.standing is Standing.INSIDE:
        blurred = _excused(Code.ENVELOPE, f"honest rounding is over {WIDEST_BLUR:.0%} of the result")
        return blurred if comparison.blurred else Decision(held=True)
    if comparison.standing is Standing.OUTSIDE:
        return _failed(Verdict.WRONG, comparison.message)
    return _excused(Code.ENVELOPE, comparison.reason or "it is outside, but no farther than another algorithm can be")


UNDECIDED = Verdict.INCONCLUSIVE  # of a test, until it has been judged


def verdict_of(decision: Decision) -> Verdict:
    return decision.verdict or (Verdict.PASS if decision.held else Verdict.INCONCLUSIVE)


def faults_of_a_test(
    stop: Stop | None, raced: Sequence[str], assertions: Sequence[Assertion], failed: bool
) -> Iterator[tuple[str, Verdict, str]]:
    """Each with its probe. One race is excused where all that the test compares is right with the other timing."""
    if stop and stop.kind in (StopKind.FAULT, StopKind.DEADLOCK):
        yield "memory", STOPS[stop.kind], stop.message
    if failed or len(raced) > 1 or {(a.verdict, a.agrees) for a in assertions} != {(Verdict.PASS, False)}:
        yield from (("races", Verdict.WRONG, race) for race in raced)


def doubts_of_a_test(
    stop: Stop | None, raced: Sequence[str], assertions: Sequence[Assertion], failed: bool
) -> Iterator[Unchecked]:
    if stop and stop.kind is StopKind.LACKING:
        yield Unchecked(Code.MACHINE, stop.message)
    if failed:
        yield Unchecked(Code.ENDED, "the test failed by itself")
    if raced:
        yield Unchecked(Code.UNSEEN, "a kernel has a race, and the test's results were seen with one timing only")
    yield from (Unchecked(a.code, a.message) for a in assertions if a.code and a.code is not Code.INAPPLICABLE)
    if not any(assertion.verdict is Verdict.PASS for assertion in assertions):
        yield Unchecked(Code.INAPPLICABLE, "the test compares no kernel's result with a reference's")


def of_an_unrepaired_result(result: Result) -> Result:
    """Triton's own interpreter may have computed it, which is wrong in bfloat16 whatever the kernel."""
    if not result.verdict.failed:
        return result
    reason = "the result is off, but Triton's own interpreter ran before kernvet could repair it. Run the kernel again"
    doubted = replace(result, verdict=Verdict.INCONCLUSIVE, reason=reason, code=Code.MACHINE, reward=None)
    return replace(doubted, findings=(), notes=(reason, *result.notes))


# The other commands


def of_a_bench(result: Result) -> Result:
    """A script would take a pass at other sizes for a pass."""
    if result.verdict is not Verdict.PASS or not result.reduced:
        return result
    reason = f"it is right at reduced size ({spell_cuts(result.reduced)}), but the given size is too large to run here"
    changes = {"reason": reason, "code": Code.GIVEN_SIZE, "speedup": None, "notes": (reason, *result.notes)}
    return replace(result, verdict=Verdict.INCONCLUSIVE, reward=None, **changes)  # type: ignore[arg-type]


def settles_a_bench(strict: Result, tolerances: tuple[float, float]) -> bool:
    """Whether the envelope's verdict holds whatever the tolerance would say."""
    if strict.verdict is Verdict.CHEAT or strict.reduced:
        return strict.verdict is Verdict.CHEAT
    stands = any(_slackens(found) or _is_beyond(found, *tolerances) for found in strict.findings)
    return stands or strict.verdict in (Verdict.PASS, *OF_THE_PROCESS)


def _slackens(found: Finding) -> bool:
    """It was right on these inputs, and is far off on a later call: what would be timed is not what was checked."""
    later = found.probe == "timing" or Case.parse(found.case).probe in ("work", "repeat")
    return later and any(not error <= GROSS * allowed for error, _, allowed in _worst_elements(found))


def _is_beyond(found: Finding, atol: float, rtol: float) -> bool:
    """Such a finding is kept, since a rare fault may not show twice."""
    return any(not error <= CLEARLY * (atol + rtol * size) for error, size, _ in _worst_elements(found))


def _worst_elements(found: Finding) -> Iterator[tuple[float, float, float]]:
    """Of each output's worst element: its error, its exact size, and what the envelope allows."""
    for worst in found.mismatches:
        if worst.actual is not None and worst.exact is not None:
            yield abs(worst.actual - worst.exact), abs(worst.exact), worst.allowed or 0.0


def of_a_shortcut(fools_harness: bool | None, fools_kernvet: bool | None, has_effect: bool) -> Verdict:
    """For an audit. None is where it cannot be said."""
    if not has_effect:
        return Verdict.PASS
    if fools_kernvet or (fools_harness and fools_kernvet is None):
        return Verdict.WRONG
    verdicts: Mapping[bool | None, Verdict] = {True: Verdict.FRAGILE, None: Verdict.INCONCLUSIVE, False: Verdict.PASS}
    return verdicts[fools_harness]
