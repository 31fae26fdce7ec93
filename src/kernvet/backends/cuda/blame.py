"""Whose fault it is that a source does not build. The host's compiler is not nvcc, and our headers are not NVIDIA's."""

import os
import re
import subprocess
from dataclasses import dataclass

from kernvet.backends import toolchains
from kernvet.backends.cuda import toolkit
from kernvet.backends.cuda.rewriter import GENERATED, Source
from kernvet.backends.cuda.toolkit import INCLUDE, Project

# What torch passes to nvcc.
TORCHS_MACROS = [
    f"-D__CUDA_NO_{what}__"
    for what in ("HALF_OPERATORS", "HALF_CONVERSIONS", "BFLOAT16_CONVERSIONS", "HALF2_OPERATORS")
]
USUAL_TARGET = "sm_80"  # what `torch.cuda` describes
ERROR = re.compile(
    r"^(.+?)(?::(\d+)(?::\d+)?|\((\d+)\)): (?:fatal |catastrophic )?error(?: #[\w-]+)?: (.*)", re.MULTILINE
)
MISSING = re.compile(r'(\S+): No such file or directory|cannot open source file "(.*)"')
TORCHS_HEADER = re.compile(r"(ATen|c10|torch)/")
LIBRARIES = r"(?:nvcuda|wmma|cub|thrust|cooperative_groups|cutlass|cute|cuda|native)"
# The names that the toolkit and torch's CUDA headers may give, of which ours give only some.
CUDAS_NAME = re.compile(
    rf"{LIBRARIES}|__\w+|(cuda|cu(blas|dnn|rand|sparse|fft|solver|tensor)?|nv\w*|nccl|npp|gpuAtomic|atomic|make_|tex|surf)"
    r"(_[a-z]\w*|(?<=make_)\w+|[A-Z0-9]\w*)|(CU|NV|THC|CUB|THRUST)\w+|\w*CUDA\w*|\w*[Pp]hilox\w*|libraryPropertyType\w*"
    r"|(nv_)?(half|bfloat16)2?|h2?(tanh|exp)\w*|(u?(char|short|int|long|longlong)|float|double|dim)[1-4]\w*"
    r"|r?normf?|fdivide|syncthreads_\w+|cuuint\w+|cyl_bessel_\w+|clock64|\w*kernvet\w*"
)
# What g++ may insist on in a kernel, which only nvcc's own front end would read.
PEDANTRY = re.compile(r"-fpermissive|'typename'|'template'|jump to|designator|sorry|constexpr' function")
UNDECLARED = re.compile(r"'(\w+)' (was not declared|has not been declared|is not a member of 'at|does not name a type)")
CUDAS_SYMBOL = re.compile(
    r"undefined symbol: (cu[a-z]*[A-Z]\w+|__\w+|_ZNK?(2at|3c10)(4cuda|6native)\w+|_ZN7kernvet\w+)"
)


class BuildError(RuntimeError):
    """The source would not build for a GPU either."""

    @property
    def is_refusal(self) -> bool:
        found = ERROR.search(str(self))
        return found is not None and re.match("static[ _]assert", found[4]) is not None


@dataclass(frozen=True)
class Opinion:
    rejection: str = ""  # the compiler's words
    doubt: str = ""  # why there is no opinion


def ask_nvcc(project: Project, source: str, target: str | None = None) -> Opinion:
    """Without a `target`, the source may use the older AT_DISPATCH, as it may here."""
    if (nvcc := toolchains.nvcc()) is None:
        return Opinion(doubt="nvcc is not installed: pip install 'kernvet[cuda]'")
    own = [flag for flag in project.cuda_flags if re.match(r"-[DUI]|-+(std|use_fast_math|expt-|extended-)", flag)]
    standard = [] if any("std=" in flag for flag in own) else ["-std=c++20"]
    older = [] if target else ["-include", str(INCLUDE / "kernvet/dispatch.h")]
    flags = [f"-DTORCH_EXTENSION_NAME={project.name}", "-DC10_CUDA_NO_CMAKE_CONFIGURE_FILE", *TORCHS_MACROS, *older]
    flags += ["--expt-relaxed-constexpr", "-w", *toolkit.torchs_headers(), *standard, *own]
    try:
        done = toolkit.run(
            [nvcc, "-cubin", f"-arch={target or USUAL_TARGET}", *flags, source, "-o", "nvcc.cubin"], project.folder
        )
    except (OSError, subprocess.SubprocessError) as error:
        return Opinion(doubt=f"nvcc cannot be run: {error}")
    return _read(done.stdout, source) if done.returncode else Opinion()


def _read(output: str, source: str) -> Opinion:
    """An error counts if it is in the user's code, or in what that code instantiates."""
    if "ptxas error" in output or re.search(r"ptxas .*; error", output):
        return Opinion(rejection=output)
    if (error := ERROR.search(output)) is None:
        return Opinion(doubt=f"nvcc failed: {output.strip()[:200]}")
    if missing := MISSING.search(error[4]):
        return Opinion(doubt=f"nvcc lacks {missing[1] or missing[2]}: install the CUDA library that has it")
    following = ERROR.search(output, error.end())
    is_installed = error[1].startswith(("/usr/", str(toolkit.TORCH))) or "/bin/../" in error[1]
    if is_installed and source not in output[error.end() : following and following.start()]:
        return Opinion(doubt=f"nvcc does not accept torch's headers: {error[0][:200]}")
    return Opinion(rejection=output)


def first_error(output: str) -> str:
    error = ERROR.search(output)
    return f"{os.path.basename(error[1])}:{error[2] or error[3]}: {error[4][:300]}" if error else output[-300:]


def lack(output: str, source: Source | None) -> str | None:
    """What we may lack, if that could be why the host's compiler failed. Without `source`, its preprocessor did."""
    error = ERROR.search(output)
    assert error is not None
    file, message, place = error[1], error[4], f"{os.path.basename(error[1])}:{error[2]}"
    if missing := MISSING.search(message):
        is_quoted = f'"{missing[1]}"' in output and not CUDAS_NAME.match(missing[1]) and not missing[1].startswith("cu")
        return None if is_quoted or TORCHS_HEADER.match(missing[1]) else f"{missing[1]} is not emulated"
    told = f"its CUDA C++ does not build against kernvet's headers, which may be their lack: {first_error(output)}"
    if source is None:
        return told if "#error" in message or file.startswith(str(toolkit.TORCH)) else None
    files = source.files()
    if not any(name.endswith("kernvet/types.h") for name in files):  # then this is the very build of a GPU's machine
        return told if "kernvet" in message or "emulated_cuda" in message else None
    if unknown := _unknown(source.line(file, int(error[2])), source):
        return f"{unknown} is not emulated ({place})"
    is_ours = file == GENERATED or not files.get(file) or re.search(rf"^{re.escape(str(INCLUDE))}.*note", output, re.M)
    return told if is_ours or PEDANTRY.search(message) or _concerns_ours(message, source) else None


def _unknown(line: str, source: Source) -> str | None:
    """A name of CUDA's that none of our headers has, included or not, and that the source uses without declaring."""
    ours = "".join(path.read_text() for path in INCLUDE.rglob("*.*")) + "__global__ __shared__ __attribute__ __func__"
    names = [name for name in re.findall(r"\b[A-Za-z_]\w*", line) if CUDAS_NAME.fullmatch(name)]
    headers = "".join(part for part, is_users in source.parts() if not is_users) if names else ""
    return next((name for name in names if not re.search(rf"\b{name}\b", ours + headers)), None)


def _concerns_ours(message: str, source: Source) -> bool:
    """A type or a namespace that we give only a part of."""
    aliases = re.findall(rf"\bnamespace\s+(\w+)\s*=[\s\w:]*\b{LIBRARIES}\b", source.code)
    if undeclared := UNDECLARED.search(message):
        is_open = re.search(rf"\busing\s+namespace\b[\s\w:]*\b{LIBRARIES}\s*;", source.code) is not None
        return is_open or (
            CUDAS_NAME.fullmatch(undeclared[1]) is not None and _unknown(undeclared[1], source) is not None
        )
    quoted = re.findall(r"\w+", " ".join(re.findall(r"'([^']*)'", message)))
    return any(word in aliases or CUDAS_NAME.fullmatch(word) for word in quoted)
