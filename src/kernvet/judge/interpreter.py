"""On a GPU, puts a Triton candidate to the interpreter too. A GPU hides most accesses out of bounds, and most races."""

from collections.abc import Callable
from dataclasses import replace

from kernvet.core.options import Options
from kernvet.core.result import BadInput, Code, ProbeSummary, Status, Unchecked
from kernvet.core.words import counted
from kernvet.judge import policy
from kernvet.judge.account import Account
from kernvet.judge.runner import Runner
from kernvet.judge.session import Session
from kernvet.judge.task import Task
from kernvet.oracle.client import Unable

OWN = ("compile", "races")  # the probes that only the interpreter can put
BOUNDED = ("autotune", "sizes", "full")  # and those whose other tiles and sizes may reach out of bounds
IN_PROCESS = "bounds and races need the interpreter: call it with tensors on the CPU, or use `kernvet check`"

Examine = Callable[[Session, Task], Account]


def probes_for(options: Options) -> list[str]:
    """Without a target, the GPU's own compiler has said all that `compile` could."""
    return [name for name in OWN if not options.turns_off(name) and (name == "races" or options.target)]


def consult(runner: Runner, account: Account, asked: list[str], examine: Examine) -> None:
    """Enters the probes that are `asked` in the account."""
    try:
        theirs = _examined(runner, asked, examine)
    except (Unable, BadInput) as unable:
        theirs = Account(doubts=[Unchecked(Code.MACHINE, str(unable))])
    stops = {finding.case: stop for finding, stop in reversed(theirs.stops)}
    found = [finding for finding in theirs.findings if policy.is_beyond_a_gpu(finding, stops.get(finding.case))]
    account.findings += [replace(each, message=f"on the interpreter, {each.message}") for each in found]
    account.reads |= theirs.reads
    summaries = {
        summary.probe: replace(summary, summary=f"on the interpreter: {summary.summary}") for summary in theirs.probes
    }
    failed = {each.probe for each in found} & summaries.keys()
    account.probes = [summaries[old.probe] if old.probe in failed else old for old in account.probes]
    for name in asked:
        _enter(account, theirs, name, summaries.get(name), bool(found))
    if "compile" in asked and not found:
        _require_target(runner, account, theirs)


def _examined(runner: Runner, asked: list[str], examine: Examine) -> Account:
    if runner.problem.call:
        raise Unable(IN_PROCESS)
    probes = (*asked, *(name for name in BOUNDED if "races" in asked and not runner.options.turns_off(name)))
    options = {
        "device": "cpu",
        "precision": runner.precision,
        "timing": False,
        "repeat": None,
        "save": None,
        "require": (),
    }
    switches = dict.fromkeys(("backward", "graph", "nonfinite", "deterministic", "require_kernel"), False)
    session = runner.session.on_the_cpu
    session.start()
    return examine(session, runner.uncut.using(probes=probes, **options, **switches))


def _enter(account: Account, theirs: Account, name: str, summary: ProbeSummary | None, failed: bool) -> None:
    if summary and summary.status is not Status.SKIPPED:
        bounded = sum(bool(outcome.comparison and outcome.launches.programs) for outcome in theirs.outcomes)
        told = f"; within bounds in {counted(bounded, 'case')}" if name == "races" and not failed else ""
        account.probes.append(replace(summary, summary=summary.summary + told))
        account.unchecked += [gap for gap in theirs.unchecked if gap.probe == name]
    elif failed:
        account.skip(name, Code.ENDED, "the candidate has failed already")
    else:
        reasons = [doubt.message for doubt in theirs.doubts] + [found.message for found in theirs.findings]
        reasons += [summary.summary if summary else ""]
        account.skip(
            name, Code.MACHINE, f"the interpreter did not follow the GPU: {reasons[0]}" if theirs.probes else reasons[0]
        )


def _require_target(runner: Runner, account: Account, theirs: Account) -> None:
    doubts = [doubt for doubt in theirs.doubts if doubt.probe == "compile"]
    if (last := next(each for each in account.probes if each.probe == "compile")).status is Status.SKIPPED:
        doubts = [
            Unchecked(Code.MACHINE, f"{runner.problem.spell('target')} could not be met: {last.summary}", "compile")
        ]
    account.doubts += doubts
    account.suspect |= bool(doubts)
