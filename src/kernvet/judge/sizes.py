"""The sizes at which a candidate is judged, and the runs that show whether a failure there holds at the given ones."""

import math
from collections.abc import Mapping, Sequence
from contextlib import closing
from dataclasses import replace

from kernvet.core.case import FIRST, Case
from kernvet.core.result import BadInput, Code, Finding, ProbeSummary, Status, Unchecked, Verdict
from kernvet.core.stop import StopKind
from kernvet.judge import policy
from kernvet.judge.account import Account
from kernvet.judge.literals import specialisation
from kernvet.judge.runner import Runner
from kernvet.judge.session import Session
from kernvet.judge.task import Task
from kernvet.oracle.client import Broken, Unable
from kernvet.oracle.requests import CutBatch, Fit, Open, Opened, Reduce, Sizes
from kernvet.probes.outcome import Outcome
from kernvet.problems.pair import Problem

TARGET_WORK = 0.7  # an interpreted call that must be cut anyway is cut to this, in about seconds
CROWDED_SHARE, MOST_CROWDED = 1 / 8, 2  # a device that has run out of memory gets this much of the work, so many times
STUCK_SHARE = 1 / 256  # a loop that has not ended says nothing of its length, so cut deep


def cuts(opened: Opened, sizes: Sizes) -> dict[str, dict[str, int]] | None:
    """As a result has them."""
    return {name: {"given": opened.given[name], "used": size} for name, size in sizes.items()} or None


def too_large(problem: Problem) -> str:
    if problem.call:
        return "the call is too large for an envelope here"
    return "the problem is too large for this device, and no constant makes it small enough"


class OtherSizes(Exception):
    """The candidate is too slow to interpret at these sizes, or refuses them."""

    def __init__(self, outcome: Outcome) -> None:
        self.outcome = outcome


class Sizing:
    """Offers one size after another, until the candidate can be judged at one."""

    def __init__(self, session: Session, task: Task, as_given: bool) -> None:
        self.session, self.task = session, task
        self.fit, self._patient = self._reduce(), False
        self._on_gpu = session.device != "cpu"
        if as_given and (whole := self._reduce({})).affordable:
            self.fit, self._patient = whole, True
        self._first, self._may_shrink = self.fit, True
        self._setbacks: list[tuple[Fit, Outcome]] = []
        self._obstacle = None if self.fit.affordable else Unchecked(Code.TOO_LARGE, too_large(task.problem))
        self._refused: Fit | None = None  # the first
        self.refusals: list[str] = []
        self.notes: list[str] = []

    def _reduce(self, sizes: Sizes | None = None, share: float | None = None) -> Fit:
        return self.session.oracle.ask(Reduce(self.task.problem, sizes, share))

    def runner(self) -> Runner | None:
        """At the next sizes, if any are left. A reference that fails at sizes of our choosing is not broken."""
        try:
            return None if self._obstacle else Runner(self.session, self.task, self.fit, patient=self._patient)
        except Unable as unable:
            if unable.code is not Code.TOO_LARGE:
                raise
            self.move_on(policy.not_run(FIRST, unable.code, str(unable)))
            return self.runner()
        except BadInput as error:
            if not self.fit.sizes:
                raise
            told = f"the given sizes are too large here, and the reference does not run at {_spell(self.fit)}"
            why = error.cause if isinstance(error, Broken) else str(error)
            self.fit, self._obstacle = Fit({}), Unchecked(Code.REFERENCE, f"{told}: {why}")
            return None

    def move_on(self, outcome: Outcome) -> None:
        self._setbacks.append((self.fit, outcome))
        if full := policy.fills_the_device(outcome):
            moved = self._make_room()
        elif outcome.stop and outcome.stop.kind is StopKind.SLOW:
            moved = self._shrink(outcome.stop.projected, stuck=bool(outcome.stop.stuck_at))
        else:
            self.refusals.append(f"the candidate refused {_spell(self.fit)}: {outcome.message}")
            self._refused = self._refused or self.fit
            moved = self._cut_the_batch()
        if moved:
            return
        if self._refused:
            self.fit = self._refused
            told = f"the given sizes are too large to judge here, and {self.refusals[0]}"
            self._obstacle = Unchecked(Code.REFUSED, told)
        elif full:
            self._obstacle = Unchecked(Code.TOO_LARGE, f"with {_spell(self.fit)}, {outcome.message}")
        else:
            told = f"the kernel is too slow to interpret, even at {_spell(self.fit)}. Judge it on a GPU"
            self._obstacle = Unchecked(Code.TOO_LARGE, told)

    def _make_room(self) -> bool:
        smaller = self._reduce(self.fit.sizes, CROWDED_SHARE)
        if self._refused or not smaller.load < self.fit.load or len(self._setbacks) > MOST_CROWDED:
            return False
        self.notes.append(
            f"the device ran out of memory with {_spell(self.fit) if self.fit.sizes else 'the given sizes'}"
        )
        self.fit = smaller
        return True

    def _shrink(self, projected: float, stuck: bool) -> bool:
        """If nothing is smaller, the interpreter gets more work, once."""
        if not self._may_shrink:
            return False
        self.session.progress("reducing the problem for the interpreter")
        smaller = self._reduce(self.fit.sizes, STUCK_SHARE if stuck else min(1 / 2, TARGET_WORK / max(projected, 1e-9)))
        self._may_shrink = smaller.load < self.fit.load
        self.fit, self._patient = smaller if self._may_shrink else self.fit, not self._may_shrink
        return True

    def _cut_the_batch(self) -> bool:
        """A candidate that refuses our sizes may take another batch, with all else as given."""
        tried, batches = [fit.sizes for fit, _ in self._setbacks], self.session.oracle.ask(CutBatch(self.task.problem))
        if untried := [cut for cut in (*batches[-1:], *batches[:1], *self._as_given()) if cut not in tried]:
            self.fit, self._patient, self._may_shrink = self._reduce(untried[0]), True, False
        return bool(untried)

    def keeps_the_shape(self, runner: Runner, account: Account) -> bool:
        """Whether to go on with only the batch cut: the user allows a kernel for one shape, and we chose another."""
        options, failed = self.task.options, [found for found in account.findings if found.case == FIRST.id]
        if options.holds_to("sizes") or not self._may_shrink or not any(found.given_size for found in failed):
            return False
        batches = self.session.oracle.ask(CutBatch(self.task.problem))
        others = [cut for cut in batches[-1:] if not runner.cut.keys() <= cut.keys()] + self._as_given()
        if (held := next((cut for cut in others if _run_at(runner, cut, [FIRST]).held), None)) is None:
            return False
        self.notes.append(f"sizes, allowed: with {_spell(self.fit)}: {failed[0].message}")
        self.fit, self._patient, self._may_shrink = self._reduce(held), True, False
        return True

    def _as_given(self) -> list[Sizes]:
        """The last resort, where a GPU has the memory for it."""
        return [{}] if self._on_gpu and self._reduce({}).affordable else []

    def give_up(self) -> Account:
        assert self._obstacle is not None
        outcomes = [outcome for _, outcome in self._setbacks]
        if outcomes and (hung := policy.of_setbacks(outcomes, reduced_at_first=bool(self._first.sizes))):
            command = self.task.command("replay", [FIRST])
            found = Finding("given", policy.of_a_failure(hung), hung.message, command, hung.case.id)
            return Account([found], probes=[ProbeSummary("given", Status.FAILED, "1 of 1 draw")], outcomes=[hung])
        account = Account(doubts=[self._obstacle], cut=self.fit.sizes, suspect=any(o.stop for o in outcomes))
        account.skip("given", self._obstacle.code, "no size could be run")
        return account


def _spell(fit: Fit) -> str:
    return ", ".join(f"{name}={size}" for name, size in fit.sizes.items()) or "the given sizes, which cannot be cut"


# A failure at reduced sizes, where the given ones cannot be run


def at_other_batches(runner: Runner, found: Finding, outcome: Outcome, cases: Sequence[Case]) -> Finding:
    """It stands only if the given sizes would fail too, as far as can be seen."""
    problem = runner.uncut.problem
    given, batches = runner.oracle.ask(Open(problem)).given, runner.oracle.ask(CutBatch(problem))
    changed = batches[0] if batches and policy.may_persist(outcome) else runner.cut
    if hint := specialisation(runner.task.pair.candidate, {name: given[name] for name in changed}):
        return policy.only_reduced(replace(found, hint=found.hint or hint))
    stands = policy.may_persist(outcome) and _persists(runner, batches, outcome, cases)
    return found if stands else policy.only_reduced(found)


def _persists(runner: Runner, batches: Sequence[Sizes], outcome: Outcome, cases: Sequence[Case]) -> bool:
    """Whether it shows at two values of the batch, with all other sizes as given.

    The largest that can be afforded are tried, up to a whole tile: a kernel may split a batch that it knows is large.
    """
    if outcome.verdict is Verdict.HANG:  # a hang is not replayed
        return runner.cut in batches
    seen = [(runner.cut, outcome)] if runner.cut in batches else []
    unwritten = _turns_on_poison(runner, outcome, cases)

    def agree() -> bool:
        return all(policy.persists(outcome, again, min(cut.values()), unwritten) for cut, again in seen)

    most, least = max(policy.LARGEST_TILE, min(runner.cut.values()) if seen else 0), policy.WHOLE_GROUPS * unwritten
    for cut in (cut for cut in batches if least <= min(cut.values()) <= most and cut != runner.cut):
        if len(seen) == 2 or not agree():
            break
        again = _run_at(runner, cut, cases)
        seen += [] if again.stop and again.stop.kind is StopKind.SLOW else [(cut, again)]
    return len(seen) == 2 and agree()


def _turns_on_poison(runner: Runner, outcome: Outcome, cases: Sequence[Case]) -> bool:
    """Later kernels can hide that an intermediate was left unwritten, but the result then follows what it held."""
    if not outcome.differs_in_values:
        return False
    if not all(math.isfinite(mismatch.actual or 0) for mismatch in outcome.mismatches):
        return True  # either poison can overflow
    poison = "nan" if cases[-1].poison == "finite" else "finite"
    other = _run_at(runner, runner.cut, [*cases[:-1], replace(cases[-1], poison=poison)])
    return _worst_elements(other) != _worst_elements(outcome)


def _worst_elements(outcome: Outcome) -> list[str]:
    """To three digits, since the order of atomics may vary."""
    return [f"{mismatch.output} {mismatch.actual or 0:.3g}" for mismatch in outcome.mismatches]


def _run_at(runner: Runner, sizes: Mapping[str, int], cases: Sequence[Case]) -> Outcome:
    try:
        with closing(Runner(runner.session, runner.uncut.at(sizes).using(precision=runner.precision))) as other:
            return other.run_alone(cases)
    except (BadInput, Unable) as unable:
        return policy.not_run(cases[-1], Code.REFERENCE, str(unable))
