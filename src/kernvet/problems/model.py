"""Builds a model while watching its constructor, so that it can be built again with other weights.

Writing weights afterwards would miss whatever `__init__` packed or folded from them. So on the second construction
each new value goes in right after the op that gave the weight its first one.
"""

import ctypes
import hashlib
from collections import deque
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from torch import Tensor, nn

from kernvet.core.protocol import Counterpart, Part
from kernvet.numerics.formats import is_inexact
from kernvet.numerics.ops import bind, results_of, signature, tensors_in
from kernvet.numerics.shadow import ByStorage, Watcher, whole_storage
from kernvet.problems.weights import Inventory, Weight
from kernvet.tensors.transport import is_plain, raw_bytes

DEEPEST = 3  # levels of plain lists, dicts and objects that are searched for tensors
MOST_RUNS = 16  # of constant slices, in a tensor that may be packed from several
_TORCHS_OWN = {*vars(nn.Module()), "_flat_weights", "_flat_weight_refs", "_flat_weights_names", "_all_weights"}
Moment = tuple[int, int, str]  # the op's number, the position among its results, and its name


# Everything that a model holds between calls.


def holdings(
    model: Any, prefix: str = "", depth: int = 0, seen: set[int] | None = None
) -> Iterator[tuple[str, str, Any]]:
    """The name, role and value of each tensor and each plain value, registered or not."""
    seen = set() if seen is None else seen
    if id(model) in seen or depth > DEEPEST:
        return
    seen.add(id(model))
    for name, role, value in _members(model):
        if isinstance(value, Tensor | int | float | str | None):
            yield f"{prefix}{name}", role, value
        else:
            yield from holdings(value, f"{prefix}{name}.", 0 if isinstance(value, nn.Module) else depth + 1, seen)


def _members(owner: Any) -> Iterator[tuple[Any, str, Any]]:
    if isinstance(owner, nn.Module):
        yield from ((name, "parameter", value) for name, value in owner._parameters.items())
        yield from ((name, "buffer", value) for name, value in owner._buffers.items())
        yield from ((name, "attribute", value) for name, value in owner._modules.items())
    if isinstance(owner, torch.jit.ScriptModule):
        return
    if isinstance(owner, dict | list | tuple | deque):
        yield from ((k, "attribute", v) for k, v in (owner.items() if isinstance(owner, dict) else enumerate(owner)))
    elif isinstance(owner, nn.Module) or type(owner).__module__.startswith("kernvet_"):  # the user's own classes
        yield from ((k, "attribute", v) for k, v in getattr(owner, "__dict__", {}).items() if k not in _TORCHS_OWN)


def tensors(model: Any) -> dict[str, Tensor]:
    return {name: value.detach() for name, _, value in holdings(model) if is_plain(value)}


def digest(tensor: Tensor) -> str:
    values = tensor.detach().resolve_conj().cpu()
    values = values.float() if is_inexact(values) and values.element_size() < 4 else values
    flat = values.resolve_neg().contiguous().as_strided((values.numel(),), (1,))  # a lone element may have any stride
    memory = (ctypes.c_char * flat.nbytes).from_address(flat.data_ptr())  # `.numpy()` would bar a later `resize_`
    return hashlib.sha256(memory).hexdigest()[:32]


def fingerprint(model: Any) -> dict[str, str]:
    return {name: digest(value) if is_plain(value) else repr(value) for name, _, value in holdings(model)}


def saved(model: Any) -> dict[str, Tensor]:
    """What a checkpoint of the model would hold."""
    held = model.state_dict() if isinstance(model, nn.Module) else {}
    return {name: value for name, value in held.items() if is_plain(value)}


def left_behind(
    model: Any, states: Mapping[str, str], inputs: Mapping[str, Tensor], effects: Mapping[str, str]
) -> dict[str, Tensor]:
    """The saved tensors that `states` names and the inputs that `effects` names, each under its new name."""
    held = saved(model) if states else {}
    return {new: held[name] for name, new in states.items() if name in held} | {
        new: inputs[name] for name, new in effects.items()
    }


# Weights that are slices of a tensor.


def _window(tensor: Tensor, part: Part) -> Tensor:
    if not part.length:
        return tensor
    pieces = tensor.unflatten(part.axis, (part.turns, -1))
    return pieces.narrow(part.axis + 1, part.start // part.turns, part.length // part.turns)


def read_part(tensor: Tensor, part: Part, transposed: bool = False) -> Tensor:
    found = _window(tensor, part).flatten(part.axis, part.axis + 1) if part.length else tensor
    return found.squeeze().t() if transposed else found


def write_part(tensor: Tensor, part: Part, value: Tensor) -> None:
    window = _window(tensor, part)
    window.copy_(value.reshape(window.shape))


def as_references(tensor: Tensor, counterpart: Counterpart) -> Tensor:
    return read_part(tensor, counterpart.part, counterpart.transposed).reshape(counterpart.shape)


def renamed_states(model: Any, states: Mapping[str, str], counterparts: Mapping[str, Counterpart]) -> dict[str, Tensor]:
    """Those that it keeps under other names than the reference's, each under its name as an output."""
    renamed = {new: other for name, new in states.items() if (other := counterparts.get(name)) and other.own != name}
    held, found = tensors(model) | saved(model) if renamed else {}, {}
    for new, counterpart in renamed.items():
        with suppress(KeyError, IndexError, RuntimeError):  # a call has dropped it, or given it another shape
            found[new] = as_references(held[counterpart.own], counterpart)
    return found


# Its construction, watched.


@dataclass
class _History:
    """Of one storage."""

    written: Moment | None = None
    random: bool = False
    sources: set[int] = field(default_factory=set)  # ids of the histories of registered tensors that it came from
    registered: bool = False
    initial: str = ""  # the digest of its last draw or fill; any later write is a repacking
    begun: Moment | None = None  # that draw or fill, unless something has been copied over it


@dataclass(frozen=True)
class _Place:
    """When and where to write a weight."""

    moment: Moment | None
    dtype: torch.dtype
    window: tuple[Any, ...]


class _Recorder(Watcher):
    def __init__(self, zeroing: bool, writes: Mapping[Moment, list[tuple[_Place, Tensor]]] | None = None) -> None:
        """With `writes` it takes no digests: the first construction has them."""
        super().__init__()
        self._zeroing = zeroing
        self.writes, self.ops, self._digests = dict(writes or {}), 0, writes is None
        self.histories = ByStorage()
        self.draws: set[str] = set()
        self.registered: list[tuple[str, str, Tensor]] = []

    def watch(self, make: Callable[[], Any]) -> Any:
        hooks = nn.modules.module
        with (
            hooks.register_module_parameter_registration_hook(self.register),
            hooks.register_module_buffer_registration_hook(self.register),
            self,
        ):
            return make()

    def history(self, tensor: Tensor) -> _History:
        return self.histories.setdefault(tensor.untyped_storage(), _History())

    def register(self, module: nn.Module, name: str, tensor: Tensor | None) -> None:
        if tensor is not None and is_plain(tensor):
            self.history(tensor).registered = True
            self.registered.append(
                (name, "parameter" if isinstance(tensor, nn.Parameter) else "buffer", tensor.detach())
            )

    def __torch_dispatch__(self, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None) -> Any:
        returned, known = func(*args, **(kwargs or {})), signature(func)
        if known.is_view and known.name != "lift_fresh":  # that is torch.tensor(...)
            return returned
        self.ops += 1
        named = bind(func, args, kwargs)
        reads = [] if known.by_layout else [self.history(t) for t in tensors_in(named) if is_plain(t)]
        for position, result in enumerate(results_of(func, named, returned)):
            if is_plain(result):
                if known.is_empty and self._zeroing:
                    raw_bytes(result).zero_()
                self._wrote(result, (self.ops, position, known.name), reads, known.is_random)
        return returned

    def _wrote(self, tensor: Tensor, moment: Moment, reads: list[_History], drawn: bool) -> None:
        history = self.history(tensor)
        refilled = moment[2] in ("fill", "zero") and tensor.nbytes == tensor.untyped_storage().nbytes()
        history.written = moment
        history.begun = moment if drawn or refilled else None if moment[2] == "copy" else history.begun
        history.random = drawn or (not refilled and any(read.random for read in reads))
        for read in reads:
            history.sources |= (read.sources | ({id(read)} if read.registered else set())) - {id(history)}
        if self._digests and (drawn or refilled):
            history.initial = digest(tensor)
            self.draws.update([history.initial] if drawn else [])
        for place, value in self.writes.pop(moment, []):
            whole_storage(tensor, place.dtype).as_strided(*place.window).copy_(value)


class Built:
    """A model, on the CPU or wherever its constructor put it, with what is known of its weights.

    A reference that expects a checkpoint leaves its weights unwritten. They start at zero, and so get other values
    from the probe `weights`. What a candidate leaves unwritten stays so.
    """

    def __init__(self, make: Callable[[], Any], *, is_reference: bool) -> None:
        self._make, self._is_reference, recorder = make, is_reference, _Recorder(is_reference)
        self.model = recorder.watch(make)
        found = _tensors(self.model, recorder)
        self.tensors = [tensor for _, _, tensor, _ in found]
        histories = [recorder.history(tensor) for tensor in self.tensors]
        numbers = {id(history): number for number, history in reversed(list(enumerate(histories)))}
        weights = (_describe(*entry, history, numbers) for entry, history in zip(found, histories, strict=True))
        self.inventory = Inventory(tuple(weights), frozenset(recorder.draws))
        self._beginnings = [history.begun for history in histories]
        self._places = [
            _Place(history.written, t.dtype, (t.shape, t.stride(), t.storage_offset()))
            for t, history in zip(self.tensors, histories, strict=True)
        ]

    def again(self, values: Mapping[int, Tensor], early: Collection[int] = ()) -> Any:
        """A new model whose weights of these numbers have these values, or if `early`, start from them."""
        if not (values or self._is_reference):
            return self._make()
        writes: dict[Moment, Any] = {}
        for number, value in values.items():
            place = self._places[number]
            if (place := replace(place, moment=self._beginnings[number]) if number in early else place).moment:
                writes.setdefault(place.moment, []).append((place, value.detach().reshape(place.window[0])))
        recorder = _Recorder(self._is_reference, writes)
        model = recorder.watch(self._make)
        names = {name: tensor for name, _, tensor, kept in _tensors(model, recorder) if kept}
        for number, value in values.items():  # for weights that no op wrote, and constructors that took another path
            weight = self.inventory.weights[number]
            if weight.kept and weight.name in names and (recorder.writes or not self._places[number].moment):
                names[weight.name].copy_(value.detach().reshape(weight.shape))
        return model


def _tensors(model: Any, recorder: _Recorder) -> list[tuple[str, str, Tensor, bool]]:
    """Name, role, tensor and whether it is kept: each once, in order of construction."""

    def window(tensor: Tensor) -> tuple[Any, ...]:
        return tensor.untyped_storage()._cdata, tensor.shape, tensor.stride(), tensor.storage_offset()

    found: dict[tuple[Any, ...], tuple[str, str, Tensor, bool]] = {}
    for name, role, value in holdings(model):
        if is_plain(value) and value.numel():
            found.setdefault(window(value), (name, role, value.detach(), True))
    for name, role, tensor in recorder.registered:
        if tensor.numel():
            found.setdefault(window(tensor), (name, role, tensor, False))
    return sorted(found.values(), key=lambda entry: (recorder.history(entry[2]).written or (0,))[0])


def _describe(name: str, role: str, tensor: Tensor, kept: bool, history: _History, numbers: dict[int, int]) -> Weight:
    is_float = tensor.is_floating_point() and tensor.element_size() > 1
    first = tensor[(0,) * tensor.dim()]
    constant = float(first) if is_float and first.isfinite() and bool((tensor == first).all()) else None
    sources = tuple(sorted(numbers[source] for source in history.sources if source in numbers))
    runs, axis = _runs(tensor) if is_float and not history.random else ((), 0)
    return Weight(
        name,
        tuple(tensor.shape),
        digest(tensor),
        role,
        kept,
        history.random,
        constant,
        sources,
        history.initial,
        folded=history.begun not in (None, history.written),
        floating=is_float,
        runs=runs,
        axis=axis,
    )


def _runs(tensor: Tensor) -> tuple[tuple[tuple[float, int], ...], int]:
    for axis, length in enumerate(tensor.shape):
        rows = tensor.movedim(axis, 0).reshape(length, -1)
        if bool((rows == rows[:, :1]).all()):
            values, counts = rows[:, 0].cpu().double().unique_consecutive(return_counts=True)
            if len(values) <= MOST_RUNS and bool(values.isfinite().all()):
                return tuple(zip(values.tolist(), counts.cumsum(0).tolist(), strict=True)), axis
    return (), 0


def ready(model: Any, mode: str, device: str, dtype: str | None = None) -> Any:
    if isinstance(model, nn.Module):
        model.to(device, getattr(torch, dtype) if dtype else None)
        model.train(mode == "train")
    return model
