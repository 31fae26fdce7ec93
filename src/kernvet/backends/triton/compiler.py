"""Asks Triton's real compiler whether a kernel is valid, and whether it fits a target. That needs no GPU.

It is asked in a forked child, where it may crash, and where interpreted functions can be turned into compiled ones.
"""

import contextlib
import functools
import gc
import hashlib
import inspect
import itertools
import json
import operator
import os
import re
import signal
import tempfile
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from typing import IO, Any, NoReturn

import torch
import triton
import triton.language as tl
from triton._C.libtriton import get_cache_invalidating_env_vars, ir
from triton.compiler import ASTSource
from triton.compiler.errors import CompilationError, CompileTimeAssertionFailure
from triton.language.extra import libdevice
from triton.runtime.errors import PTXASError
from triton.runtime.interpreter import InterpretedFunction
from triton.runtime.jit import JITFunction, create_function_from_signature

from kernvet.backends.compilers import compilation
from kernvet.backends.meter import Meter, metered, note
from kernvet.backends.triton import listing, ptx, target
from kernvet.backends.triton.device import TRITON_FOLDER
from kernvet.backends.triton.errors import KernelCompileError, is_refusal
from kernvet.backends.triton.rewriter import def_line, definition
from kernvet.core.aborts import NotEmulated
from kernvet.core.caches import cache_folder, keep
from kernvet.core.targets import KIB, TARGETS

MAX_REASON = 300  # characters: some of the compiler's messages list every overload
MAX_THREADS = 1024  # of one program, on every target
MAX_TENSOR_MEMORY = 512  # columns, on the targets that have any
_REFUSALS = ("error encountered during parsing", "PassManager::run failed")  # of the verifier, and of a later pass
_PTXAS_REFUSAL = re.compile(r"ptxas.*\b(?:error|fatal) +: (?!.*(?:[Mm]emory allocation|[Oo]ut of memory|file))(.+)")
_PASS_REFUSAL = re.compile(r"error: (?!Failures have been detected)(.+)")

Needs = dict[str, int]
PATIENCE_SECONDS = 60  # for one variant: most take a second or two, unless a vast static loop is unrolled
METER_SECONDS = 180  # for all the variants of one call: well inside a worker's time for compiling, which ends in `hang`
_binders: dict[tuple[InterpretedFunction, str | None], Any] = {}


# What the real compiler thinks of a kernel, and how its errors are put into words.


@dataclass(frozen=True)
class Opinion:
    """At most one of the three texts is set."""

    accepted: str | None = None  # how far the kernel was compiled, or what it uses
    rejection: str | None = None
    unchecked: str | None = None  # why the compiler gave no answer
    passed_over: bool = False  # whether an autotuner would meet the rejection by trying another configuration
    refusal: bool = False  # whether the rejection is of these sizes only
    widths: dict[str, int] | None = None  # of its accesses, if that was the question
    listing: dict[str, Any] | None = None  # likewise
    loads: dict[str, Any] | None = None  # likewise: the lines of its loads and calls, and the loads that it keeps

    def raise_rejection(self) -> None:
        if self.rejection:
            raise KernelCompileError(self.rejection, passed_over=self.passed_over, refusal=self.refusal) from None


def rejection(error: Exception, kernel: JITFunction, functions: list[JITFunction], said: str, target: str) -> Opinion:
    """The innermost reason, at the innermost line that is the user's. `said` is the reason if the error has none."""
    own = {f.src: f for f in [*functions, kernel] if f is kernel or not f.__module__.startswith("triton.")}
    where, reason = place(kernel), said
    cause: Any = error
    while isinstance(cause, CompilationError):
        if cause.src in own:
            where = place(own[cause.src], getattr(cause.node, "lineno", 1))
        error, reason, cause = cause, cause.error_message or reason, cause.__cause__
    asserted = isinstance(error, CompileTimeAssertionFailure)
    if asserted:
        reason = f"static assertion failed: {getattr(error, 'error_message', '')}".removesuffix(": ")
    fails = f"does not compile for {target}" if target else "does not compile"
    return Opinion(rejection=f"{kernel.__name__} {fails}: {brief(reason)} ({where})", passed_over=asserted)


def brief(reason: str) -> str:
    return re.sub(r" at 0x[0-9a-f]+", "", " ".join(reason.split()))[:MAX_REASON]  # addresses differ from run to run


def place(function: JITFunction, line: int = 1) -> str:
    return f"{function.fn.__code__.co_filename}:{def_line(function) + line - 1}"


# Turns every interpreted function into a compiled one, for good. Only a forked child may do this.


def leave_the_interpreter() -> list[JITFunction]:
    """Each function is converted at its first use, as reading its source is slow; it then joins the list returned."""
    gc.disable()
    gc.unfreeze()
    triton.knobs.runtime.interpret = False
    used: list[JITFunction] = []
    # Python lets an object change only to a class of the same layout: one that also derives from its own.
    members = {name: inspect.getattr_static(JITFunction, name, None) for name in vars(InterpretedFunction)}
    overrides = {name: member for name, member in members.items() if name not in ("__name__", "__orig_bases__")}
    compiled = type("JITFunction", (InterpretedFunction, JITFunction), overrides)

    def convert(function: Any, name: str) -> Any:
        function.__class__ = compiled
        try:
            function.__dict__ = vars(JITFunction(function.fn, **function.kwargs))
        except Exception:  # its source has gone. Raised inside the compiler, this would pass for a rejection
            os._exit(1)
        used.append(function)
        return getattr(function, name)

    unused = type("JITFunction", (compiled,), {"__getattribute__": convert})
    for function in [x for x in gc.get_referrers(InterpretedFunction) if type(x) is InterpretedFunction]:
        module, name = function.fn.__module__ or "", function.fn.__name__
        function.__class__ = unused
        if module.startswith("triton.language") and name in vars(tl.tensor):
            setattr(tl.tensor, name, function)
    return used


# Runs the stages of Triton's real compiler, and says what they add up to. This is the forked child's work.


def judge(
    kernel: Any, args: tuple[Any, ...], kwargs: dict[str, Any], name: str | None, printed: Callable[[], str]
) -> Opinion:
    """Without the `name` of a target, only the front end is asked. `printed` is what the compiler has written."""
    functions = leave_the_interpreter()
    try:
        needs = _compile(kernel, args, kwargs, name)
    except (CompilationError, RuntimeError, PTXASError) as error:
        said = _refusal(error, printed())
        # A rejection counts only if the compiler, set up this way, accepts a kernel that is known to be valid.
        _compile(control, (torch.empty(1),), {}, name if not isinstance(error, CompilationError) else None)
        found = rejection(error, kernel, functions, said, name or "")
        passed_over = found.passed_over or isinstance(error, PTXASError)
        return replace(found, passed_over=passed_over, refusal=bool(is_refusal(error)))
    if name is None:
        return Opinion(accepted=f"{kernel.__name__}: accepted by the compiler's front end")
    if lack := _lack(needs, TARGETS[name]):
        said = f"{kernel.__name__} does not fit {name}: it needs {lack} ({place(kernel)})"
        return Opinion(rejection=said, passed_over=True, refusal=needs["threads"] <= MAX_THREADS)
    return Opinion(accepted=f"{kernel.__name__}: {_size(needs['shared'])} of {_size(TARGETS[name])} shared memory")


def _refusal(error: Exception, printed: str) -> str:
    """Why the compiler refused. An error that is no refusal, such as a tool that would not run, is raised again."""
    if isinstance(error, PTXASError):
        if found := _PTXAS_REFUSAL.search(str(error)):
            return f"ptxas: {found[1]}"
    elif isinstance(error, CompilationError) or any(text in str(error) for text in _REFUSALS):
        return found[1] if (found := _PASS_REFUSAL.search(printed)) else "its operations do not verify"
    raise error


def _compile(kernel: JITFunction, args: tuple[Any, ...], kwargs: dict[str, Any], name: str | None) -> Needs:
    module, source, options = _front_end(kernel, args, kwargs)
    if name is None:
        return {}
    return _remembered(_key(name, options, module), lambda: _lower(module, source, options, TARGETS[name]))


def _front_end(kernel: JITFunction, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, ASTSource, Any]:
    backend = target.backend()
    bound = create_function_from_signature(kernel.signature, kernel.params, backend)(*args, **kwargs)
    options, signature, constants, attributes = kernel._pack_args(backend, kwargs, *bound)
    context = ir.context()
    ir.load_dialects(context)
    backend.load_dialects(context)
    source = ASTSource(kernel, signature, constants, attributes)
    functions = backend.get_codegen_implementation(options)
    return source.make_ir(backend.target, options, functions, backend.get_module_map(), context), source, options


def _key(question: str, options: Any, module: Any) -> str:
    tools = f"{triton.__version__} {triton.__file__} {target.backend().hash()} {get_cache_invalidating_env_vars()}"
    return hashlib.sha256(f"{tools} {question} {options} {module}".encode()).hexdigest()


def _stages(module: Any, source: ASTSource, options: Any) -> Iterator[tuple[str, Any, dict[str, Any]]]:
    """Triton's own `compile` would first hash all of its own binary, which takes longer than a small kernel does."""
    backend = target.backend()
    stages: dict[str, Any] = {}
    backend.add_stages(stages, options, source.language)
    metadata = {"target": backend.target, **vars(options)}
    for name, stage in stages.items():
        module = stage(module, metadata)
        yield name, module, metadata


def _widths(kernel: Any, args: tuple[Any, ...], kwargs: dict[str, Any], name: str, _printed: Any) -> Opinion:
    leave_the_interpreter()
    with metered(None, target=name):
        module, source, options = _front_end(kernel, args, kwargs)
        texts = (text for stage, text, _ in _stages(module, source, options) if stage == "ptx")
        return Opinion(widths=_remembered(_key("widths", options, module), lambda: ptx.access_widths(next(texts))))


def _listing(kernel: Any, args: tuple[Any, ...], kwargs: dict[str, Any], _name: str, _printed: Any) -> Opinion:
    leave_the_interpreter()
    module, source, options = _front_end(kernel, args, kwargs)
    text, metadata = next((str(x), data) for stage, x, data in _stages(module, source, options) if stage == "ttgir")
    stages: dict[str, Any] = {}
    target.backend().add_stages(stages, options, source.language)
    try:
        return Opinion(listing=listing.read(text, module.context, lambda ttgir: stages["llir"](ttgir, metadata)))
    except ValueError as error:
        return Opinion(unchecked=brief(str(error)))


def _loads(kernel: Any, args: tuple[Any, ...], kwargs: dict[str, Any], _name: str, _printed: Any) -> Opinion:
    """Each gets a number, or two on different branches could be merged, and one would seem to be gone.

    One that is merged with another operation takes that one's place. Then none is known to be gone.
    """
    leave_the_interpreter()
    module, source, options = _front_end(kernel, args, kwargs)
    builder, numbers = ir.builder(module.context), itertools.count()

    def number(operation: Any) -> None:
        if operation.get_name().endswith("load"):
            operation.get_result(0).set_attr("kernvet.load", builder.get_int32_attr(next(numbers)))

    module.walk(number)
    written, calls = ([place[0] for place in listing.places(str(module), name)] for name in ("load", "tt.call"))
    text = next(str(x) for stage, x, _ in _stages(module, source, options) if stage == "ttir")
    kept = [[line for line in place if not line.startswith(TRITON_FOLDER)] for place in listing.places(text, "load")]
    is_known = all(place and place[0] in written and {*place[1:]} <= {*calls} for place in kept)
    return Opinion(loads={"written": written, "calls": calls, "kept": kept} if is_known else None)


def _lower(module: Any, source: ASTSource, options: Any, shared: int) -> Needs:
    for _, _, metadata in _stages(module, source, options):
        needs = {
            "shared": metadata.get("shared") or 0,
            "threads": metadata["num_warps"] * metadata["target"].warp_size,
            "columns": metadata.get("tmem_size") or 0,
        }
        if _lack(needs, shared):  # the kernels that do not fit are the slowest to assemble
            break
    return needs


def _lack(needs: Needs, shared: int) -> str | None:
    if needs["shared"] > shared:
        return f"{_size(needs['shared'])} of shared memory, and the limit is {_size(shared)}"
    if needs["threads"] > MAX_THREADS:
        return f"{needs['threads']} threads, and the limit is {MAX_THREADS}"
    if needs["columns"] > MAX_TENSOR_MEMORY:
        return f"{needs['columns']} columns of tensor memory, and the limit is {MAX_TENSOR_MEMORY}"
    return None


def _size(count: int) -> str:
    return f"{count} B" if count < KIB else f"{count / KIB:.5g} KiB"


# The parent's side: it asks, waits and remembers.


def _remembered(key: str, find: Callable[[], Needs]) -> Needs:
    file = cache_folder("compiled") / key
    with contextlib.suppress(OSError, ValueError):
        return dict(json.loads(file.read_text()))
    needs = find()
    keep(file, json.dumps(needs).encode())
    return needs


_known: dict[tuple[Any, ...], Opinion] = {}


def vet(kernel: InterpretedFunction, args: tuple[Any, ...], kwargs: dict[str, Any], meter: Meter) -> None:
    """Raise if the compiler rejects this launch, and otherwise tell the meter what it said."""
    found = opinion(kernel, args, kwargs, meter)
    if found.rejection and (vendor := target.vendor()):
        found = Opinion(unchecked=f"it may be meant for the Triton that goes with {vendor}")
    found.raise_rejection()
    if found.unchecked:
        note(meter.unchecked, f"{kernel.__name__} was not compiled: {found.unchecked}")
    elif found.accepted and not any(found is counted for counted in meter.opinions):
        meter.opinions.append(found)
        meter.compiled.append(found.accepted)


def opinion(kernel: InterpretedFunction, args: tuple[Any, ...], kwargs: dict[str, Any], meter: Meter) -> Opinion:
    return _asked(kernel, args, kwargs, meter, meter.target, judge)


def access_widths(kernel: InterpretedFunction, args: Any, kwargs: dict[str, Any], meter: Meter) -> dict[str, int]:
    """As `ptx.access_widths` gives them, on the target if it is NVIDIA's."""
    name = meter.target if meter.target and meter.target.startswith("sm_") else target.DEFAULT
    found = _asked(kernel, args, kwargs, meter, name, _widths)
    if found.widths is None:
        note(meter.unchecked, f"whether a false hint of {kernel.__name__} does harm: {found.unchecked}")
    return found.widths or {}


def drops_load(
    kernel: InterpretedFunction, args: Any, kwargs: dict[str, Any], meter: Meter, spans: Sequence[frozenset[str]]
) -> bool:
    """Whether the compiled kernel does not make the load in the first of these, called through the others.

    The compiler may give a call any of its lines. A shorter chain of calls ends in a function that is not inlined.
    """
    if not (spans and (loads := _asked(kernel, args, kwargs, meter, meter.target, _loads).loads)):
        return False
    is_known = not (spans[0].isdisjoint(loads["written"]) or any(span.isdisjoint(loads["calls"]) for span in spans[1:]))
    return is_known and not any(all(map(operator.contains, spans, kept)) for kept in loads["kept"])


def listed(kernel: InterpretedFunction, args: Any, kwargs: dict[str, Any], meter: Meter) -> dict[str, Any]:
    """As `listing.read` gives it, for the meter's target."""
    found = _asked(kernel, args, kwargs, meter, meter.target, _listing)
    if found.listing is None:
        raise NotEmulated(found.unchecked)
    return found.listing


def _asked(
    kernel: InterpretedFunction,
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
    meter: Meter,
    name: str | None,
    question: Callable[..., Opinion],
) -> Opinion:
    """Each variant is asked about once in a process."""
    try:
        variant = kernel, name, question, _variant(kernel, args, kwargs, name)
    except Exception as error:  # if the arguments are at fault, the launch will say so
        return Opinion(unchecked=brief(repr(error)))
    if variant not in _known:
        if meter.compile_seconds >= METER_SECONDS:
            return Opinion(unchecked=f"this call has already spent {METER_SECONDS} s on compiling")
        started = time.monotonic()
        with compilation():
            _known[variant] = _ask(functools.partial(question, kernel, args, kwargs, name))
        meter.compile_seconds += time.monotonic() - started
    return _known[variant]


def _variant(kernel: InterpretedFunction, args: tuple[Any, ...], kwargs: dict[str, Any], name: str | None) -> str:
    """What compiling depends on: types, constants and options, and for a binary also what is divisible by 16."""
    if (kernel, name) not in _binders:
        function = definition(kernel)
        _binders[kernel, name] = create_function_from_signature(function.signature, function.params, target.backend())
    named = {key: _specialisable(value) for key, value in kwargs.items()}
    with torch._C.DisableTorchFunction():
        _, traits, options = _binders[kernel, name](*map(_specialisable, args), **named)
    if name is None:
        traits = [kind if isinstance(kind, str) and kind != "constexpr" else (kind, hint) for kind, hint in traits]
    return repr((traits, options))


def _specialisable(value: Any) -> Any:
    """Triton cannot describe an interpreted function as an argument, unless it is marked as a constant."""
    if type(value) is tuple:
        return tuple(map(_specialisable, value))
    return tl.constexpr(value) if isinstance(value, InterpretedFunction) else value


def _ask(question: Callable[..., Opinion]) -> Opinion:
    try:
        with tempfile.TemporaryFile() as answer, warnings.catch_warnings():
            warnings.simplefilter("ignore", DeprecationWarning)  # forking with threads: the child needs none
            if (child := os.fork()) == 0:
                _answer(answer, question)
            status = _wait(child)
            answer.seek(0)
            if text := answer.read():
                return Opinion(**json.loads(text))
    except (OSError, ValueError) as error:
        return Opinion(unchecked=f"the compiler could not be started ({error})")
    if status == -signal.SIGALRM:
        return Opinion(unchecked=f"the compiler took more than {PATIENCE_SECONDS} s")
    return Opinion(unchecked=f"the compiler ended without an answer (status {status})")


def _wait(child: int) -> int:
    """The child leads a group of its own, so that an assembler does not outlive it."""
    status = None
    try:
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        return status
    finally:
        if status != 0:
            with contextlib.suppress(OSError):
                os.killpg(child, signal.SIGKILL)


def _answer(file: IO[bytes], question: Callable[..., Opinion]) -> NoReturn:
    try:
        os.setpgid(0, 0)
        signal.signal(signal.SIGALRM, signal.SIG_DFL)
        signal.alarm(PATIENCE_SECONDS)
        warnings.simplefilter("ignore")
        with tempfile.TemporaryFile() as log, torch._C.DisableTorchFunction(), torch._C._DisableTorchDispatch():
            for stream in (1, 2):
                os.dup2(log.fileno(), stream)
            try:
                found = question(lambda: _contents(log))
            except Exception as error:
                found = Opinion(unchecked=f"the compiler failed: {brief(f'{type(error).__name__}: {error}')}")
        os.write(file.fileno(), json.dumps(asdict(found)).encode())
    finally:
        os._exit(0)


def _contents(log: IO[bytes]) -> str:
    log.seek(0)
    return log.read().decode(errors="replace")


@triton.jit
def control(x: tl.tensor) -> None:
    """Valid for the real compiler, and uses each way of calling that the interpreter changes."""
    lanes = tl.load(x + tl.arange(0, 2))
    tl.store(x, libdevice.tanh(lanes.sum()) + tl.max(lanes))
