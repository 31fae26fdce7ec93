"""Follows where tensors would be, and during an emulated capture records or refuses each op."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import cache, partial
from typing import TYPE_CHECKING, Any

import torch
import torch.utils._device
from torch import Tensor, UntypedStorage
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import _disable_current_modes, _pop_mode, _push_mode

from kernvet.backends import launches
from kernvet.backends.launches import Launch
from kernvet.backends.standin import streams
from kernvet.contracts.comparison import NAN_BYTE
from kernvet.core.aborts import NotEmulated
from kernvet.numerics.ops import bind, map_tensors, results_of, signature, tensors_in
from kernvet.numerics.shadow import Watcher, hide_from_compiler
from kernvet.tensors.transport import custom_kernel, is_plain, raw_bytes
from kernvet.worker.graphs.freed import Loan
from kernvet.worker.graphs.places import READ, Places, Site, waits
from kernvet.worker.graphs.snapshot import Strays, is_ordinary

COMPOSITE = torch._C.DispatchKey.CompositeImplicitAutograd
COPIES = {"copy", "clone", "_to_copy"}  # any may be an upload, which a graph does repeat


# The ways between device and host that are no aten op on a CPU.


if TYPE_CHECKING:
    pass

READS = {"tolist", "__repr__", "__format__"}
LITERALS = {"tensor", "as_tensor", "asarray", "new_tensor"}
PLACES = (str, torch.device, Tensor)  # what a move can name its target by
UPLOAD = "copies from host to device, and waits for the copy"


# The tape: the ops and launches of one call, each with the addresses and scalars that it had.


def _key(tensor: Tensor) -> int:
    return tensor.untyped_storage()._cdata


def _frozen(tensor: Tensor) -> Tensor:
    """A window of its own on the same memory, which it keeps alive. Rebinding or reshaping the tensor leaves it be."""
    if not is_ordinary(tensor):
        raise NotEmulated("an emulated graph records only ordinary dense tensors")
    frozen = torch.empty(0, dtype=tensor.dtype, device=tensor.device)
    frozen.set_(tensor.untyped_storage(), tensor.storage_offset(), tensor.shape, tensor.stride())
    frozen = frozen.conj() if tensor.is_conj() else frozen
    return frozen._neg_view() if tensor.is_neg() else frozen


class Tape:
    """`lent` is the device's memory from before the capture. All else that the call touches, the tape keeps alive."""

    def __init__(self, lent: Iterable[UntypedStorage]) -> None:
        self._lent = {storage._cdata: storage for storage in lent if storage.nbytes()}
        self._loans: dict[int, Loan] = {}
        self._entries: list[Callable[[], object]] = []
        self._made: dict[int, Tensor] = {}  # by storage: those that the call allocated
        self._literals: dict[int, Tensor] = {}  # those that it filled from Python's numbers
        self._before: dict[int, tuple[Tensor, Tensor]] = {}  # the others that it wrote, and what they held

    def _window(self, tensor: Tensor) -> Tensor:
        window = _frozen(tensor)
        if (key := _key(window)) in self._lent:
            self._loans.setdefault(key, Loan(self._lent[key])).add(window)
        return window

    def has_written(self, tensor: Tensor) -> bool:
        return _key(tensor) in self._made or _key(tensor) in self._before

    def will_write(self, tensors: Iterable[Tensor]) -> None:
        for tensor in map(_frozen, tensors):
            if not self.has_written(tensor):
                self._before[_key(tensor)] = storage, saved = raw_bytes(tensor), raw_bytes(tensor).clone()
                self._entries += [partial(storage.copy_, saved)] if _key(tensor) in self._literals else []

    def literal(self, tensor: Tensor) -> None:
        self._literals[_key(tensor)] = _frozen(tensor)

    def blank(self, tensor: Tensor) -> None:
        """A graph's memory is shared among its tensors, so a blank one keeps nothing from the last replay."""
        storage = self._made[_key(tensor)] = raw_bytes(_frozen(tensor))
        self._entries.append(lambda: raw_bytes(storage).fill_(NAN_BYTE))
        self._entries[-1]()

    def op(self, func: Any, args: tuple[Any, ...], kwargs: dict[str, Any], returned: Any) -> None:
        operands = map_tensors(self._window, args)
        keywords = {name: map_tensors(self._window, value) for name, value in kwargs.items()}
        given = {_key(tensor) for tensor in tensors_in([*operands, *keywords.values()])}
        results = [_frozen(tensor) for tensor in tensors_in(returned)]
        fresh = {at: result for at, result in enumerate(results) if _key(result) not in given}
        self._made |= {_key(result): result for result in fresh.values()}
        self._entries.append(partial(_again, partial(func, *operands, **keywords), fresh))

    def launch(self, launch: Launch) -> None:
        self._entries.append(launch.over(self._window))

    def undo(self) -> None:
        """A real capture executes nothing."""
        with torch.inference_mode():  # in which the call may have made some of them
            for storage, saved in self._before.values():
                storage.copy_(saved)

    def play(self) -> None:
        """The casts of autocast are on the tape already."""
        with torch.inference_mode(), torch._C._DisableAutocast():
            for entry in self._entries:
                entry()

    def let_go(self) -> list[Loan]:
        """Of the memory that it was lent. To be played again, it must take each loan."""
        self._lent, self._before = {}, {}
        for loan in self._loans.values():
            loan.give_back()
        return list(self._loans.values())


def _again(op: Callable[[], Any], fresh: dict[int, Tensor]) -> None:
    results = list(tensors_in(op()))
    for at, kept in fresh.items():
        kept.copy_(results[at])


# What fills the tape.


class Exits(TorchFunctionMode):
    def __init__(self, observer: "Observer") -> None:
        super().__init__()
        self.observer, self.places = observer, observer.places

    def __torch_function__(self, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None) -> Any:
        name, kwargs = getattr(func, "__name__", ""), kwargs or {}
        if name in ("cpu", "to", "type_as"):
            return self._moved(name, func(*args, **kwargs), args, kwargs)
        self._leaves(name, args)
        # Given the number of classes, one_hot checks its values only on a CPU.
        self.observer.checks_on_cpu_only = name == "one_hot" and kwargs.get("num_classes", [*args, -1, -1][1]) != -1
        returned = func(*args, **kwargs)
        if isinstance(returned, Tensor) and (name in LITERALS or kwargs.get("device") is not None):
            self._made(name, returned, args, kwargs)
        return returned

    def _leaves(self, name: str, args: tuple[Any, ...]) -> None:
        observer = self.observer
        if name in READS:
            observer.read([args[0]])
        elif name in ("__getitem__", "__setitem__") and _is_listed(args[1]) and self.places.on_device(args[0]):
            observer.refuse(f"indexes with a list, and so {UPLOAD}")

    def _moved(self, name: str, moved: Tensor, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Tensor:
        """Here a move returns the tensor itself. On a GPU it is a copy, which later writes do not reach."""
        was, now = self.places.on_device(args[0]), name != "cpu" and Site.current().names_device()
        if was is False and now is None and any(isinstance(to, PLACES) for to in (*args[1:], *kwargs.values())):
            self.places.forget(moved)
        if now is None or was is None or was == now:
            return moved
        if not (kwargs.get("non_blocking") or any(arg is True for arg in args)):
            self.observer.refuse(UPLOAD if now else "copies from device to host, and waits for the copy")
        copy = moved.clone() if moved is args[0] else moved
        self.places.put([copy], on_device=now or self.observer.capturing)
        return copy

    def _made(self, name: str, made: Tensor, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        data = args[name == "new_tensor" :][:1] or tuple(kwargs.values())
        if name in LITERALS and any(isinstance(value, Tensor) for value in data):
            return
        if kwargs.get("device") is not None:
            on_device = Site.current().names_device()
        elif name == "new_tensor":
            on_device = self.places.on_device(args[0])
        else:
            on_device = False if torch.utils._device.CURRENT_DEVICE is None else None
        if on_device and name in LITERALS and made.numel():
            self.observer.refuse(UPLOAD)
        if on_device is not None:
            self.places.put([made], on_device=on_device)


def _is_listed(index: Any) -> bool:
    parts = index if isinstance(index, tuple) else (index,)
    return any(isinstance(part, list) and part and all(isinstance(at, int) for at in part) for part in parts)


hide_from_compiler(Exits.__torch_function__)


class CaptureError(RuntimeError):
    """The call does what CUDA forbids while a graph is captured."""


class Observer(Watcher):
    supports_higher_order_operators = True  # so that they can be refused as our own shortfall

    def __init__(self) -> None:
        super().__init__()
        self.places, self.pointer_taken, self.unplaced_reads = Places(), "", list[str]()
        self.checks_on_cpu_only = False  # the function under way reads values here, and would not on a GPU
        self.strays = Strays()
        self._tape: Tape | None = None
        self._refused: list[CaptureError] = []
        self._unrecorded: list[str] = []

    @contextmanager
    def observing(self, tape: Tape | None = None) -> Iterator[None]:
        self._tape = tape
        streams.listeners.append(self)
        try:
            with Exits(self), self, launches.heard_by(self):
                yield
        finally:
            self._tape = None
            streams.listeners.pop()
        if self._refused:  # a capture stays broken, although the error was caught
            raise self._refused[0]
        if self._unrecorded:
            raise NotEmulated(f"an emulated graph cannot record {self._unrecorded[0]}")

    @property
    def capturing(self) -> bool:
        return self._tape is not None

    def refuse(self, what: str) -> None:
        if self.capturing:
            self._refused.append(CaptureError(f"a graph cannot be captured, because this {what}"))
            raise self._refused[-1]

    def read(self, tensors: list[Tensor], how: str = READ) -> None:
        """The host needs these tensors' values."""
        places = [self.places.on_device(tensor) for tensor in tensors]
        if any(places):
            self.refuse(how)
        if self.capturing and None in places and (site := Site.current()).is_users:
            self.unplaced_reads.append(str(site))

    @contextmanager
    def triton(self, launch: Launch) -> Iterator[None]:
        with torch._C.DisableTorchFunction(), _disable_current_modes():
            tensors = launch.tensors
            self.places.put((t for t in tensors if self.places.on_device(t) is None), on_device=True)
            self.strays.written(tensors)
            if self._tape:
                self._tape.will_write(tensors)
            yield
            if self._tape:  # only now, since a launch that fails may be tried again in another way
                self._tape.launch(launch)

    def enter(self, function: str) -> None:
        if self.capturing and (site := Site.current()).is_users:
            self._unrecorded.append(f"the extension {function} ({site})")

    def leave(self) -> None:
        pass

    def pointer(self, tensor: Any, by: str) -> None:
        if by == "tolist" or not (tensor is launches.ANY or (is_plain(tensor) and self.places.on_device(tensor))):
            return
        site = Site.current()
        if self.capturing and by in ("numpy", "__array__", "__dlpack__"):
            self._unrecorded.append(f"what is done outside torch ({site})")
        elif site.is_users:
            self.pointer_taken = self.pointer_taken or str(site)

    def __torch_dispatch__(self, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if isinstance(func, torch._ops.HigherOrderOperator):
            raise NotEmulated(f"an emulated graph cannot record {func.name()}")
        if kernel := custom_kernel(func, args, kwargs):
            with Exits(self), self._inside():  # a custom op, whose Python a replay does not run
                return kernel()
        with torch._C.DisableTorchFunction(), launches.profiled(None):
            if not _is_composite(func):
                return self._op(func, args, kwargs)
            with self._inside():
                return func._op_dk(COMPOSITE, *args, **kwargs)

    @contextmanager
    def _inside(self) -> Iterator[None]:
        """Go on watching within an op."""
        _push_mode(self)
        try:
            yield
        finally:
            _pop_mode()

    def _op(self, func: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        known, named, tape = signature(func), bind(func, args, kwargs), self._tape
        reads = list(tensors_in(named))
        if known.name == "lift_fresh":
            self.strays.made(args[:1])
            if tape:
                tape.literal(args[0])
        if known.is_view:
            return func(*args, **kwargs)
        if (how := waits(func, named)) and not self.checks_on_cpu_only:
            self.read(reads, how)
        if known.name == "copy":
            self._copy(named)
        if "indices" in named and known.name.strip("_").startswith("index"):
            self._index(named)
        self.strays.written(writes := list(tensors_in([named[name] for name in known.writes(named)])))
        if tape:
            tape.will_write(writes)
        returned = func(*args, **kwargs)
        self._place(func, reads, results := results_of(func, named, returned))
        self.strays.made(() if writes else results)
        if tape and known.is_empty and not known.outs:
            tape.blank(returned)
        elif tape and results and (known.written or not how):  # what the host has read stays as it is
            self._record(tape, func, args, kwargs, returned)
        return returned

    def _record(self, tape: Tape, func: Any, args: tuple[Any, ...], kwargs: dict[str, Any], returned: Any) -> None:
        """A graph does not repeat the host's arithmetic, and takes a scalar tensor of the host by its value."""
        known, results = signature(func), list(tensors_in(returned))
        on_host = all(self.places.on_device(result) is False for result in results)
        if known.name in COPIES or "device" in kwargs or (on_host and known.written):
            tape.op(func, args, kwargs, returned)
        elif on_host:
            for result in results:
                tape.literal(result)
        else:
            tape.op(func, map_tensors(self._by_value, args), kwargs, returned)

    def _by_value(self, tensor: Tensor) -> Tensor:
        return tensor.clone() if not tensor.dim() and self.places.on_device(tensor) is False else tensor

    def _copy(self, args: dict[str, Any]) -> None:
        target, source = (self.places.on_device(args[name]) for name in ("self", "src"))
        if {target, source} == {True, False} and args["src"].dim() and not args.get("non_blocking"):
            self.refuse("copies between host and device, and waits for the copy")

    def _index(self, args: dict[str, Any]) -> None:
        hosts = any(index is not None and self.places.on_device(index) is False for index in args["indices"])
        if hosts and self.places.on_device(args["self"]):
            self.refuse(f"indexes with a tensor of the host, and so {UPLOAD}")

    def _place(self, func: Any, reads: list[Tensor], results: list[Tensor]) -> None:
        places = {self.places.on_device(tensor) for tensor in reads}
        # A copy may be to the host. Inside a graph it has not happened when the host would read it.
        if True in places and (self.capturing or signature(func).name != "copy"):
            beside = [t for t in reads if t.dim() and self.places.on_device(t) is None]
            self.places.put([*results, *(beside if torch.Tag.pointwise in func.tags else ())], on_device=True)
        elif places == {False}:
            self.places.put(results, on_device=False)


@cache
def _is_composite(func: Any) -> bool:
    """Under inference_mode, ops such as `item` and `contiguous` arrive whole, and do not say what they will do."""
    return func.namespace == "aten" and torch._C._dispatch_has_kernel_for_dispatch_key(func.name(), COMPOSITE)
