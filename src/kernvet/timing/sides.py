"""The two sides of a timing: the reference in the oracle, the candidate in its worker."""

from kernvet.oracle.client import Unable
from kernvet.probes.question import FIRST
from kernvet.probes.trial import Trial
from kernvet.results import Speedup
from kernvet.timing import paired


def speedup(trial: Trial) -> Speedup:
    """Raises Stopped if the candidate fails while it is timed, and Unable if there is nothing to compare it with."""
    sitting = trial.sitting(FIRST)
    sitting.begin(FIRST)
    call, (blob,) = sitting.ask_oracle("inputs", FIRST, step=0)
    worker = sitting.worker
    worker.ask("write", blob, buffers="timed", tensors=call["tensors"])

    def reference(calls: int) -> float:
        reply, _ = trial.rig.oracle.ask("time", trial.suite.problem, calls=calls)
        if not reply["same_device"]:
            raise Unable("the reference runs on the CPU, since this device may lack float64")
        return float(reply["seconds"])

    def candidate(calls: int) -> float:
        return float(
            worker.ask(
                "time",
                seconds=calls * trial.rig.limits.call_seconds,
                buffers="timed",
                frame=call["call"]["frame"],
                count=calls,
            )[0]["seconds"]
        )

    return paired.compare(reference, candidate, trial.suite.problem.seed)
