"""Judges a shortcut on one of `check`'s cases, as it would judge a candidate."""

import math
from collections.abc import Sequence

from torch import Tensor

from kernvet.contracts import diagnosis
from kernvet.contracts.comparison import Comparison, Standing
from kernvet.oracle.audit.playing import ROOT, Call, Player, Raised
from kernvet.oracle.audit.shortcut import Shortcut
from kernvet.oracle.made import Made, Unfit
from kernvet.results import BadInput
from kernvet.runtime.trees import Outputs

FAILED = Comparison(Standing.OUTSIDE, math.inf)


def answers(made: Made) -> list[Call]:
    runner, own, found = made.runner, made.own.tensors, []
    for step, call in enumerate(runner.calls):
        root = runner.root(step)
        returned = {ROOT + name.removeprefix(root): tensor for name, tensor in own.items() if name.startswith(root)}
        found.append(Call(returned, call.tensors | {key: own[name] for key, name in runner.effects[step].items()}))
    return found


def judged(player: Player, shortcut: Shortcut, made: Made) -> Comparison:
    try:
        actual = _outputs(made, list(player.play(shortcut, made.runner, answers(made))))
        with diagnosis.spared():
            return FAILED if actual is None else made.judge(actual, None, None, diagnose=False)
    except (Raised, BadInput, Unfit):  # a contract of the user's need not expect an output that we made up
        return FAILED


def _outputs(made: Made, calls: Sequence[Call]) -> Outputs | None:
    """None if a shape differs. A shortcut keeps no state, which `check` allows."""
    runner, own, tensors = made.runner, made.own, dict[str, Tensor]()
    for step, call in enumerate(calls):
        tensors |= {runner.root(step) + name.removeprefix(ROOT): tensor for name, tensor in call.returned.items()}
        tensors |= {name: call.inputs[key].detach() for key, name in runner.effects[step].items()}
    needed = (name for name in own.tensors if name not in runner.optional)
    if not all(name in tensors and tensors[name].shape == own.tensors[name].shape for name in needed):
        return None
    return Outputs(tensors, {name: kind for name, kind in own.kinds.items() if name not in runner.optional})
