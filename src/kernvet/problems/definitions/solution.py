"""A solution: source files, and how to call them. It is untrusted, and reading it runs none of it."""

import errno
import hashlib
import os
import tempfile
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from kernvet.core.aborts import NotEmulated
from kernvet.core.caches import cache_folder
from kernvet.core.result import BadInput
from kernvet.problems import text
from kernvet.problems.definitions.definition import Document, field, read_document, strings

MOST_SOURCES = 1024
BAD_PATHS = (errno.EEXIST, errno.ENOTDIR, errno.EISDIR, errno.ENAMETOOLONG)  # a full disk is not the solution's fault


@dataclass(frozen=True)
class Solution:
    path: str
    definition: str
    languages: frozenset[str]
    binding: str  # of C++
    file: str  # with `function`, the entry point
    function: str
    passes_outputs: bool  # as trailing arguments
    options: Document  # for the compiler
    sources: dict[str, bytes]
    apart: tuple[str, ...]  # the files that held the sources which came without content

    def unpack(self) -> Path:
        """Into a folder named by the content, since compilers' caches know a file by its path."""
        folder = cache_folder("solutions") / hashlib.sha256(repr(sorted(self.sources.items())).encode()).hexdigest()
        for name, content in self.sources.items():
            try:
                _write(folder / name, content)
            except OSError as error:
                if error.errno not in BAD_PATHS:
                    raise NotEmulated(f"its sources cannot be written to {folder.parent}: {error.strerror}") from None
                raise BadInput(f"{self.path}: the source path {name!r} cannot be made: {error.strerror}.") from None
        return folder


def _write(path: Path, content: bytes) -> None:
    """Other workers may be reading the same file."""
    if path.is_file() and path.read_bytes() == content:
        return
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.NamedTemporaryFile(dir=path.parent, delete=False) as file:
        file.write(content)
    os.replace(file.name, path)


def is_solution(document: Document) -> bool:
    return "spec" in document and "sources" in document


def read(path: str) -> Solution:
    document, where = read_document(path), f"{path}: spec"
    spec = field(document, "spec", dict, path)
    sources, apart = _sources(field(document, "sources", list, path), path)
    file, _, function = field(spec, "entry_point", str, where).partition("::")
    if (file := _inside(file, path)) not in sources:
        raise BadInput(f"{path}: the entry point is in {file}, which is not among its sources: {', '.join(sources)}.")
    one = field(spec, "language", str, where, None)  # flashinfer-bench has one, and binds with tvm-ffi by default
    return Solution(
        path,
        field(document, "definition", str, path, ""),
        frozenset(name.lower() for name in ([one] if one else strings(spec, "languages", where))),
        field(spec, "binding", str, where, "tvm-ffi" if one else "torch"),
        file,
        function or "run",
        field(spec, "destination_passing_style", bool, where, True),
        field(spec, "compile_options", dict, where, {}),
        sources,
        apart,
    )


def _sources(listed: list[object], path: str) -> tuple[dict[str, bytes], tuple[str, ...]]:
    if len(listed) > MOST_SOURCES:
        raise BadInput(f"{path} has {len(listed):,} sources, and the limit is {MOST_SOURCES:,}.")
    sources, apart = {}, []
    for source in listed:
        name = _inside(field(source, "path", str, f"{path}: a source"), path)
        if name in sources:
            raise BadInput(f"{path} has two sources at {name}.")
        content = field(source, "content", str, f"{path}: the source {name}", "")
        if not content and (beside := _beside(name, path)):
            content = text.read(beside)
            apart.append(beside)
        sources[name] = content.encode(errors="replace")
    return sources, tuple(apart)


def _inside(name: str, path: str) -> str:
    plain = PurePosixPath(name.replace("\\", "/"))
    if plain.is_absolute() or ".." in plain.parts or not plain.parts or not name.isprintable():
        raise BadInput(f"{path}: the source path {name!r} is not inside the solution's folder.")
    return str(plain)


def _beside(name: str, path: str) -> str | None:
    """SOL-ExecBench reads a source that has no content from the folder of the solution's file."""
    folder = os.path.realpath(os.path.dirname(path))
    found = os.path.abspath(os.path.join(os.path.dirname(path), name))  # as spelled: a mirror of the files has no links
    if os.path.commonpath([folder, os.path.realpath(found)]) != folder:
        raise BadInput(f"{path}: the source {name!r} is a link that leads out of the solution's folder.")
    return found if os.path.isfile(found) else None
