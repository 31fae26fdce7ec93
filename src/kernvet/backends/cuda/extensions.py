"""Builds an extension's sources for the CPU, and loads the result."""

import json
import os
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from kernvet.backends import meter, toolchains
from kernvet.backends.compilers import compilation
from kernvet.backends.cuda import blame, hosts, launch, suspicions, toolkit
from kernvet.backends.cuda.blame import BuildError, Opinion
from kernvet.backends.cuda.rewriter import Source, rewrite
from kernvet.backends.cuda.toolkit import COMMON, INCLUDE, TORCH, Project, system
from kernvet.core.aborts import NotEmulated
from kernvet.core.case import Emulation

USES_TORCH = re.compile(r'#\s*include\s*[<"](?:torch|ATen|c10|pybind11)/')
AS_NVCC = ["__CUDACC__", "__NVCC__", "__CUDA_ARCH__=800", "__CUDACC_VER_MAJOR__=12", "__CUDACC_VER_MINOR__=8"]
WRAPPED = ("memcpy", "memmove", "memset", "malloc", "_Znwm", "_Znam", "__assert_fail", "__cxa_allocate_exception")
EXPORTED = ["-fvisibility=default", "-fno-semantic-interposition"]  # a candidate may call its functions by ctypes
DIAGNOSTICS = ["-fmax-errors=1", "-Wno-narrowing", "-fdiagnostics-color=never", "-ftrack-macro-expansion=0"]
EXTENSION_H, APART = "#include <torch/extension.h>", "kernvet_main"
SYMBOL = re.compile(r"^[ 0-9a-f]{16} (\w) (.*)", re.MULTILINE)
LONGEST_OUTPUT = 3000

_loaded: dict[Path, Project] = {}  # by folder


def load(project: Project, imported: Callable[[], Any]) -> Any:
    """Raises BuildError or NotEmulated, as it did the first time: a failure takes longer to find than a build."""
    if not (record := project.folder / "outcome.json").exists():
        record.write_text(json.dumps(vars(_build(project))))
    outcome = Opinion(**json.loads(record.read_text()))
    if outcome.rejection:
        raise BuildError(f"Error building extension '{project.name}':\n{outcome.rejection[:LONGEST_OUTPUT]}")
    if outcome.doubt:
        raise NotEmulated(outcome.doubt)
    launch.connect(project.folder / f"{project.name}.so", catches=USES_TORCH.search(project.text) is not None)
    _loaded[project.folder] = project
    hosts.loaded(project.text)
    try:
        return imported()
    except (ImportError, OSError) as error:
        if symbol := blame.CUDAS_SYMBOL.search(f"{error} {error.__cause__}"):
            raise NotEmulated(f"{symbol[1]} is not emulated") from None
        if re.search(r"ifndef\s+__CUDA_ARCH__|!\s*defined\W+__CUDA_ARCH__", project.text):
            raise NotEmulated(f"code that only nvcc's pass for the host sees is not emulated: {error}") from None
        raise


def is_emulated(module: Any) -> bool:
    return Path(module.__file__).parent in _loaded


@contextmanager
def observe(emulation: Emulation) -> Iterator[None]:
    with launch.observed(emulation):
        yield
    if emulation.compile_first and emulation.target:
        for project in _loaded.values():
            _vet(project, emulation.target)


def _vet(project: Project, target: str) -> None:
    """With nvcc, which rejects some of what the host's compiler accepts."""
    seen = meter.current()
    for number, source in enumerate(filter(_is_cuda, project.sources)):
        if not (record := project.folder / f"{number}.{target}.json").exists():
            with compilation():
                record.write_text(json.dumps(vars(blame.ask_nvcc(project, source, target))))
        opinion = Opinion(**json.loads(record.read_text()))
        if opinion.rejection:
            raise BuildError(f"nvcc rejects it for {target}:\n{_shortened(opinion.rejection, project)}")
        if opinion.doubt:
            meter.note(seen.unchecked, f"{project.name} was not built for {target}: {opinion.doubt}")
        else:
            meter.note(seen.compiled, project.name)


def _is_cuda(source: str) -> bool:
    return source.endswith((".cu", ".cuh"))


def _shortened(output: str, project: Project) -> str:
    return output.replace(f"{project.folder}{os.sep}", "")[:LONGEST_OUTPUT]


def _build(project: Project) -> Opinion:
    """An empty one if it was built."""
    if refused := _refused_flags(project):
        return refused
    if _build_as_one(project):
        return Opinion()
    sources = sorted(project.sources, key=lambda source: not _is_cuda(source))  # of inline functions, the first is kept
    units = [Unit(project, source, f"unit{number}") for number, source in enumerate(sources)]
    failures = (found for unit in units if (found := unit.build()) != Opinion())
    found = next(failures, None) or _link(project, [f"{unit.stem}.o" for unit in units])
    return Opinion(_shortened(found.rejection, project), found.doubt)


def _build_as_one(project: Project) -> bool:
    """Half of a unit's time goes to torch's headers, and the usual main.cpp only declares functions and binds them.

    So it is put first, in a namespace that the CUDA source does not see into, and the linker is told which function is
    which. Whatever does not go as in two units is left to those.
    """
    if len(project.sources) != 2 or list(map(_is_cuda, project.sources)) != [False, True]:
        return False
    main, source = project.sources
    directives = set(re.findall(r"^\s*#.*\S", Path(main).read_text(errors="replace"), re.MULTILINE))
    if {*map(str.strip, directives)} - {"#include <vector>"} != {EXTENSION_H} or "-D" in " ".join(project.host_flags):
        return False
    whole = Unit(project, source, "whole", f'{EXTENSION_H}\nnamespace {APART} {{\n#include "{main}"\n}}')
    if whole.compile() or whole.suspicion():
        return False
    mangled, plain = (toolkit.run(["nm", "-gp", *how, "whole.o"], project.folder).stdout for how in ([], ["-C"]))
    symbols = list(zip(SYMBOL.findall(mangled), SYMBOL.findall(plain), strict=True))
    defined = {name: symbol for (kind, symbol), (_, name) in symbols if kind == "T"}
    mains = [(kind, symbol, name.removeprefix(f"{APART}::")) for (kind, symbol), (_, name) in symbols if APART in name]
    if not all(kind == "U" and name in defined for kind, _, name in mains):
        return False
    same = [f"-Wl,--defsym={symbol}={defined[name]}" for _, symbol, name in mains]
    return _link(project, ["whole.o", *same]) == Opinion()


def _refused_flags(project: Project) -> Opinion | None:
    """As when nvcc's flags are given to the host's compiler. Those for a processor may be for another than this."""
    flags = [flag for flag in project.host_flags if not flag.startswith("-m")]
    if all(map(_is_cuda, project.sources)) or not flags:
        return None
    done = toolkit.run([*toolchains.host_compiler(), *flags, "-fsyntax-only", "-xc++", os.devnull], project.folder)
    return Opinion(rejection=done.stdout) if "error: unrecognized command-line option" in done.stdout else None


def _link(project: Project, inputs: Sequence[str]) -> Opinion:
    words: list[str | Path] = [*inputs, "-Wl,--no-as-needed,-Bsymbolic,-z,relro,-z,now"]
    words += [f"-Wl,--wrap={name}" for name in WRAPPED]
    if USES_TORCH.search(project.text):
        words += [toolkit.precompiled() / toolkit.TENSORS, TORCH / "lib/libtorch_python.so"]
    words += [toolkit.runtime() / toolkit.LIBRARY, "-o", f"{project.name}.so"]
    if not (done := toolkit.run([*toolchains.host_compiler(), "-shared", *words], project.folder)).returncode:
        return Opinion()
    if twice := re.search(r"multiple definition of [^;\n]*", done.stdout):
        return Opinion(rejection=f"ld: error: {twice[0]}")
    raise NotEmulated(f"its CUDA C++ could not be linked: {done.stdout.strip()[-300:]}")


class Unit:
    """One source file. `ahead` is the host's code that comes before it."""

    def __init__(self, project: Project, source: str, stem: str, ahead: str = "") -> None:
        self.project, self.source, self.stem, self.is_cuda = project, source, stem, _is_cuda(source)
        self._flags = project.cuda_flags if self.is_cuda else project.host_flags
        self._uses_torch = USES_TORCH.search(project.text) is not None
        self._ahead, self._preprocessed = ahead, ""

    def build(self) -> Opinion:
        """First with our binder, and then, unless nvcc finds fault, with all of torch/extension.h."""
        if (output := self.compile()) is None:
            return self._vetted()
        opinion = blame.ask_nvcc(self.project, self.source) if self.is_cuda else Opinion(doubt="it is not nvcc's")
        if opinion.rejection:
            return opinion
        if self._uses_torch and not blame.MISSING.search(output) and (output := self.compile(in_full=True)) is None:
            return self._vetted() if opinion.doubt else Opinion()
        if not blame.ERROR.search(output):  # it was killed, or the disk is full: that is not to be remembered
            raise NotEmulated(f"the host's compiler failed on its CUDA C++: {output.strip()[-300:]}")
        if lack := blame.lack(output, Source(self._preprocessed) if self._preprocessed else None):
            return Opinion(doubt=lack)
        if not opinion.doubt:
            return Opinion(doubt=f"nvcc accepts what the host's compiler does not: {blame.first_error(output)}")
        return Opinion(rejection=output)

    def _vetted(self) -> Opinion:
        if not (suspicion := self.suspicion()):
            return Opinion()
        opinion = blame.ask_nvcc(self.project, self.source)
        return Opinion(doubt=f"nvcc may reject it, since {suspicion}; {opinion.doubt}") if opinion.doubt else opinion

    def suspicion(self) -> str:
        """Of a unit that has been compiled."""
        if not self.is_cuda:
            return ""
        symbols = toolkit.run(["nm", "-SC", f"{self.stem}.o"], self.project.folder).stdout
        of_code = suspicions.of_code(Source(self._preprocessed), self._flags)
        return next(of_code, "") or next(suspicions.of_sizes(symbols, self.project.text), "")

    def compile(self, in_full: bool = False) -> str | None:
        """The compiler's words, if it fails."""
        folder, self._preprocessed = self.project.folder, ""
        checks = toolkit.checked() if self.is_cuda or not in_full else []
        compiler = [*toolchains.host_compiler(), *COMMON, *EXPORTED, *checks, *DIAGNOSTICS]
        (folder / f"{self.stem}.cpp").write_text("\n".join(self._prelude()), errors="surrogateescape")
        preprocess = ["-E", "-fpch-preprocess", "-fno-working-directory", *self._folders(in_full), f"{self.stem}.cpp"]
        if (done := toolkit.run([*compiler, *preprocess, "-o", f"{self.stem}.ii"], folder)).returncode:
            return done.stdout
        unit = folder / f"{self.stem}.ii"
        self._preprocessed = unit.read_text(errors="surrogateescape")
        unit.write_text(rewrite(self._preprocessed, self.is_cuda), errors="surrogateescape")
        done = toolkit.run([*compiler, "-c", unit.name], folder)
        unit.unlink()
        return done.stdout if done.returncode else None

    def _folders(self, in_full: bool) -> list[str]:
        runtime, quick = toolkit.runtime(), self._uses_torch and not in_full
        first = [toolkit.precompiled(), runtime / "binder"] if quick else []
        own = [f"-I{os.path.abspath(folder)}" for folder in self._values("-I") if not _is_a_toolkits(folder)]
        return [*own, *system(*first, INCLUDE, runtime / "include"), *toolkit.torchs_headers()]

    def _values(self, option: str) -> list[str]:
        """Whether they are joined to it or follow it."""
        pairs = zip(self._flags, [*self._flags[1:], ""], strict=False)
        return [flag.removeprefix(option) or following for flag, following in pairs if flag.startswith(option)]

    def _prelude(self) -> Iterator[str]:
        """Macros are defined here, since on the command line they would void the precompiled header."""
        if self._uses_torch:
            yield "#include <kernvet/torch.h>"
        yield f"#define TORCH_EXTENSION_NAME {self.project.name}\n#define TORCH_API_INCLUDE_EXTENSION_H\n{self._ahead}"
        macros = []
        if self.is_cuda:
            macros += [*AS_NVCC, *(flag.removeprefix("-D") for flag in blame.TORCHS_MACROS)]
            macros += ["__USE_FAST_MATH__"] * any(flag.endswith("-use_fast_math") for flag in self._flags)
        for name, equals, value in (macro.partition("=") for macro in [*macros, *self._values("-D")]):
            yield f"#define {name} {value if equals else 1}"
        for name in [*self._values("-U"), *re.findall(r"#\s*undef\s+(__CUDA_NO_\w+)", self.project.text)]:
            yield f"#undef {name}"
        if self.is_cuda:
            yield "#include <kernvet/device.h>" + "\n#include <cuda_bf16.h>" * self._uses_torch
        yield f'#include "{self.source}"\n'
        if self.is_cuda:
            yield "#undef warpSize\ninline const int warpSize = 32;\n"


def _is_a_toolkits(folder: str) -> bool:
    return os.path.exists(os.path.join(folder, "cuda_runtime.h"))
