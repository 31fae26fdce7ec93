"""The files that a problem or a candidate is made from: itself, and the neighbours that it imports or names.

They are found in the text, which is neither run nor parsed: a candidate's may be anything.
"""

import hashlib
import json
import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import lru_cache
from typing import Any

from kernvet.problems.definitions import search as definitions
from kernvet.problems.gpu_mode.manifest import is_manifest, listed_files
from kernvet.problems.pair import Pair, Problem
from kernvet.problems.text import is_json, skim

CODE = ("py", "c", "cc", "cpp", "cxx", "cu", "hip", "h", "hh", "hpp", "hxx", "cuh", "inl", "inc", "tpp")
DATA = ("safetensors", "pt", "pth", "npy", "npz")  # not .json or .log, which kernels write as often as read
IMPORT = re.compile(r"(?:\bfrom[ \t]+([\w.]{1,200})[ \t]+)?\bimport\b[ \t]*(\([^)]{0,4000}\)|(?:[\w., \t]|\\\n)*)")
QUOTED = re.compile(rf"""["'<}}]/?([\w./ -]{{1,200}}\.(?:{"|".join(CODE + DATA)}))["'>]""")
STRING = re.compile(r"""(?:(?<=["'])|(?<=}/))[\w./ -]{1,200}(?=["'])""")  # or the end of an f-string
MOST_FOLDERS = 16  # that one file names, as in os.path.join(here, "csrc", "kernel.cu")
BY_NAME = re.compile(r"""(?:import_module|__import__)\(\s{0,80}["']([\w.]{1,200})["']""")
BUILDS = re.compile(r'cpp_extension|"entry_point"\s{0,80}:\s{0,80}"[^"]{1,200}\.(?:cc?|cpp|cxx|cu|hip)(?:::|")')
REMEMBERED_BYTES = 2**20  # a smaller file is hashed every time, since an edit may leave its size and times as they were


def files_of(path: str, also: Sequence[str] = (), text: str | None = None) -> list[str]:
    """Absolute paths, its own first. `also` has other files whose folders it can import from."""
    folders = [*dict.fromkeys(os.path.dirname(os.path.abspath(file)) for file in (path, *also))]
    found, is_task = [own := os.path.abspath(path)], text is None and is_manifest(path)
    found += filter(os.path.isfile, listed_files(path) if is_task else ())
    seen = set(found)
    for file in found:
        if (file == own and not is_json(file) and not is_task) or file.rpartition(".")[2] in CODE:
            body = text if file == own and text is not None else skim(file)
            folders = [*dict.fromkeys([*folders, *_folders_named(body, os.path.dirname(file))])]
            named = dict.fromkeys(map(os.path.normpath, _named(body, os.path.dirname(file), folders)))
            found += (new := [other for other in named if other not in seen and os.path.isfile(other)])
            seen.update(new)
    return found


def files_of_problem(problem: Problem) -> list[str]:
    return files_of(problem.path) + definitions.other_files(Pair(problem, ""))


def sources_of(problem: Problem) -> dict[str, str]:
    """The digest of each file of its code. Tensor files are left out, since a problem may make its own as it loads."""
    files = [] if problem.call else files_of(problem.path)
    return {file: digest([file]) for file in files if file.rpartition(".")[2] not in DATA}


def changed(sources: Mapping[str, str]) -> str:
    """Why results on those sources mean nothing any more, if so."""
    name = next((os.path.basename(file) for file, before in sources.items() if digest([file]) != before), None)
    return f"{name} changed during the run, so it is not known which problem was judged" if name else ""


def files_of_pair(pair: Pair) -> list[str]:
    problem = pair.problem.path
    return [*dict.fromkeys([*files_of(problem), *files_of(pair.candidate, [problem]), *definitions.other_files(pair)])]


def with_paths(workload: Mapping[str, Any], change: Callable[[str], str]) -> dict[str, Any]:
    """With other paths for its stored inputs."""
    inputs = workload["inputs"]
    changed = {name: source | {"path": change(source["path"])} for name, source in inputs.items() if "path" in source}
    return {**workload, "inputs": inputs | changed}


def _folders_named(text: str, beside: str) -> list[str]:
    """It may join them to a file's name, or add them to `sys.path`."""
    names, found = dict.fromkeys(name.lstrip("/") for name in STRING.findall(text)), [beside]
    for folder in found:
        inner = (name for name in names if folder == beside or os.pardir not in name)
        paths = dict.fromkeys(os.path.normpath(os.path.join(folder, name)) for name in inner)
        found += [path for path in paths if path not in found and os.path.isdir(path)][: MOST_FOLDERS + 1 - len(found)]
    return found[1:]


def _named(text: str, beside: str, folders: list[str]) -> Iterator[str]:
    for module in dict.fromkeys([*_imported(text), *BY_NAME.findall(text)]):
        parts, dots = module.lstrip(".").split("."), len(module) - len(module.lstrip("."))
        for folder in [os.path.join(beside, *[os.pardir] * (dots - 1))] if dots else folders:
            for depth in range(1, len(parts) + 1):
                stem = os.path.join(folder, *parts[:depth])
                yield from (f"{stem}.py", os.path.join(stem, "__init__.py"))
                if not os.path.isdir(stem):
                    break
    for name in dict.fromkeys(QUOTED.findall(text)):
        yield from (f"{folder}/{name}" for folder in (beside, *folders))


def _imported(text: str) -> Iterator[str]:
    for package, names in IMPORT.findall(text):
        start = package if not package or package.endswith(".") else f"{package}."
        yield from [package] if package else []
        yield from (start + name for name in re.findall(r"\w[\w.]*", names))


def digest(files: Iterable[str], workload: Mapping[str, Any] | None = None) -> str:
    """Of their contents alone, so that it holds in another checkout."""
    told = json.dumps(with_paths(workload, os.path.basename) | {"file": ""}).encode() if workload else b""
    return hashlib.sha256(b"".join([told, *map(_hashed, files)])).hexdigest()[:32]


def _hashed(path: str) -> bytes:
    try:
        status = os.stat(path)
        hashing = _hash if status.st_size > REMEMBERED_BYTES else _hash.__wrapped__
        return hashing(path, status.st_size, status.st_mtime_ns, status.st_ctime_ns)
    except OSError:
        return b"unreadable"


@lru_cache(maxsize=256)
def _hash(path: str, *version: int) -> bytes:
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").digest()


def builds(files: Iterable[str]) -> bool:
    return any(BUILDS.search(skim(file)) for file in files if file.endswith(".py") or is_json(file))
