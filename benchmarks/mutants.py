"""Mutants of the corpus's correct Triton and torch candidates, one mechanical fault each, and a seeded sample."""

import ast
import csv
import difflib
import hashlib
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from mutators import MUTATORS
from mutators.sites import sites

CORPUS = Path(__file__).with_name("corpus")
CLASSES = tuple(MUTATORS)


@dataclass(frozen=True)
class Mutant:
    id: str  # problem/file:line:column:operator
    problem: str
    file: str
    backend: str
    fault_class: str
    operator: str
    before: str
    after: str
    source: str

    @property
    def parent(self) -> str:
        return f"{self.problem}/{self.file}"

    @property
    def digest(self) -> str:
        return _hash(self.source)


def originals(corpus: Path = CORPUS) -> list[Mutant]:
    """The candidates as they are: the controls. They are listed, so that the sample stays as the corpus grows."""
    listed = Path(__file__).with_name("mutated.txt").read_text("utf-8").split()
    with open(corpus / "manifest.tsv", encoding="utf-8", newline="") as manifest:
        rows = [row for row in csv.DictReader(manifest, delimiter="\t") if row["label"] == "ok"]
    named = {name: row for row in rows if (name := f"{row['problem']}/{row['file']}") in listed}
    return [
        Mutant(name, row["problem"], row["file"], row["backend"], "", "", "", "", (corpus / name).read_text("utf-8"))
        for name, row in named.items()
    ]


def population(corpus: Path = CORPUS) -> list[Mutant]:
    return [
        mutant
        for original in originals(corpus)
        for mutant in mutate(original, (corpus / original.problem / "problem.py").read_text("utf-8"))
    ]


def mutate(original: Mutant, problem: str) -> Iterator[Mutant]:
    """Every distinct mutant of one candidate. `problem` is the problem's source."""
    tree = ast.parse(original.source)
    seen = {ast.dump(tree)}
    for site in sites(tree, original.backend, problem):
        for fault_class, mutator in MUTATORS.items():
            for operator, replacement in mutator(site):
                source, program = _splice(original.source, site.node, replacement)
                if program not in seen:
                    seen.add(program)
                    line, column = _anchor(site.node)
                    yield Mutant(
                        f"{original.id}:{line}:{column}:{operator}",
                        *(original.problem, original.file, original.backend, fault_class, operator),
                        *_changed_lines(original.source, source),
                        source,
                    )


def sample(mutants: list[Mutant], count: int, seed: int) -> list[Mutant]:
    """The classes take turns, each drawing from the backend, candidate and operator that have been drawn least.

    A smaller sample is the start of a larger one, so a record can be extended.
    """
    shuffled = sorted(mutants, key=lambda mutant: _hash(f"{seed}:{mutant.id}"))
    pools = [[mutant for mutant in shuffled if mutant.fault_class == name] for name in CLASSES]
    drawn: Counter[object] = Counter()

    def crowding(mutant: Mutant) -> tuple[int, int]:
        backend = drawn[mutant.backend] + drawn[mutant.backend, mutant.fault_class]
        return backend, drawn[mutant.parent] + drawn[mutant.operator, mutant.backend]

    chosen: list[Mutant] = []
    while len(chosen) < count and any(pools):
        for pool in filter(None, pools):
            pool.remove(mutant := min(pool, key=crowding))
            chosen.append(mutant)
            drawn.update([mutant.backend, (mutant.backend, mutant.fault_class)])
            drawn.update([mutant.parent, (mutant.operator, mutant.backend)])
    return chosen[:count]


def _splice(source: str, node: ast.AST, replacement: str) -> tuple[str, str]:
    """The new source, in which all else keeps its spelling, and its syntax tree as text."""
    lines = source.encode().splitlines(keepends=True)  # columns count bytes
    head = b"".join([*lines[: node.lineno - 1], lines[node.lineno - 1][: node.col_offset]]).decode()
    tail = b"".join([lines[node.end_lineno - 1][node.end_col_offset :], *lines[node.end_lineno :]]).decode()
    bare = head + replacement + tail
    if not isinstance(node, ast.expr) or isinstance(node, ast.Slice):
        return bare, ast.dump(ast.parse(bare))
    bracketed = f"{head}({replacement}){tail}"
    program = ast.dump(ast.parse(bracketed))
    with suppress(SyntaxError):
        if ast.dump(ast.parse(bare)) == program:
            return bare, program
    return bracketed, program


def _anchor(node: ast.AST) -> tuple[int, int]:
    """A place of the node's own: in `a + b + c` and `x.f().f()` two nodes start at one column."""
    match node:
        case ast.BinOp(right=right):
            return right.lineno, right.col_offset
        case ast.Call(ast.Attribute() as attribute) | (ast.Attribute() as attribute):
            return attribute.end_lineno, attribute.end_col_offset - len(attribute.attr)
    return node.lineno, node.col_offset


def _changed_lines(old: str, new: str) -> tuple[str, str]:
    diff = list(difflib.unified_diff(old.splitlines(), new.splitlines(), n=0))[2:]
    before, after = (" ".join(line[1:].strip() for line in diff if line[0] == sign) for sign in "-+")
    return before, after


def _hash(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:16]
