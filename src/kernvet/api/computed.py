"""A result that was computed before `kv.assert_close` was called, by a kernel that may have written its arguments."""

from typing import Any

from torch import Tensor, nn

from kernvet.core.words import listed
from kernvet.numerics.formats import is_inexact
from kernvet.problems.callables import Surroundings, model_of
from kernvet.problems.calls import Call
from kernvet.problems.wrappers import Writing, promise_of
from kernvet.tensors.transport import is_plain, overlap, span
from kernvet.tensors.trees import CallArguments, leaves


def returning(actual: Any, reference: Any, arguments: CallArguments, stored: list[str]) -> nn.Module:
    """The reference, so that its effects on inputs and state are there too, but its first result is `actual`.

    An argument in `kv.Out` keeps what the kernel left in it. `stored` gets the names of the float outputs that the
    reference holds ready, and whose rounding nothing shows.
    """
    model, results = model_of(reference), [actual]
    held = [tensor for tensor in Surroundings(reference).tensors if is_inexact(tensor)]
    outs = {path: leaf for path, leaf in leaves(arguments, "") if promise_of(leaf).writing is Writing.OUT}

    def forward(*args: Any, **kwargs: Any) -> Any:
        before = {id(tensor): _writes(tensor) for tensor in held}
        own = model(*args, **kwargs)
        stored.extend(name for name, t in leaves(own, "output") if id(t) in before and before[id(t)] == _writes(t))
        if not results:
            return own
        for path, leaf in leaves((args, kwargs), ""):
            if path in outs:
                leaf.copy_(outs[path])
        return results.pop()

    holder = model_of(forward)
    holder._modules, holder._parameters, holder._buffers = model._modules, model._parameters, model._buffers
    return holder


def _writes(tensor: Tensor) -> int:
    return 0 if tensor.is_inference() else tensor._version


def unknown(call: Call, actual: Any, failed: bool) -> str:
    """Why the arguments may no longer be those from which the result was computed, if that could decide the verdict."""
    if not (first := call.trials.first):
        return ""
    places = [span(leaf) for _, leaf in leaves(actual, "") if is_plain(leaf)]
    shared = {name for name, own in call.spans.items() if any(overlap(own, place) for place in places)}
    told = {name for name, promise in call.promises.items() if promise.writing is Writing.OUT}
    told |= {name for name, promise in call.promises.items() if promise.is_judged} - shared
    suspects = (shared | first.written if failed else shared & first.written) - told
    names = [
        spelled for name, spelled in call.names().items() if name in suspects and not call.trials.is_only_written(name)
    ]
    if not names:
        return ""
    return (
        f"the kernel may have written {listed(names)}, and what that held before is not known. "
        "Pass a clone that was taken before the call, in kv.InOut if the reference writes it, or use kv.verify"
    )
