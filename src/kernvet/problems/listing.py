"""A file's text, parsed and compiled once, though it is loaded again for every size that is tried."""

import __future__

import ast
import dis
import marshal
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property, lru_cache
from types import CodeType
from typing import Any

from kernvet.backends import standin
from kernvet.core.aborts import NotEmulated
from kernvet.problems import constants
from kernvet.problems import text as source

DEVICE_WORD = re.compile(r"(?<![a-z])(cuda|npu|mlu|gcu)(?![a-z])", re.IGNORECASE)
SCRIPT = "<script>"  # stands for the effects of a statement that was left out
KEPT_STATEMENTS = 1024  # a file is loaded again for each size that is tried
DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)
KEPT_LISTINGS = 4  # a process works on one problem, and at most one candidate


# Runs a file's top level, less the script that some files carry there.
#
# auto_bench keeps only imports, definitions and literals, since real files try out their model unguarded on an NPU.
# That would lose KernelBench's computed sizes and every `load_inline`. So we run all statements but those that use
# the model.


@dataclass
class Statement:
    node: ast.stmt
    code: bytes  # marshalled: each run needs code objects of its own, since torch.compile keeps its cache on them
    reads: set[str]
    binds: set[str]

    @cached_property
    def calls(self) -> set[str]:
        if not self.reads:
            return set()
        called = (node.func for node in ast.walk(self.node) if isinstance(node, ast.Call))
        return {function.id for function in called if isinstance(function, ast.Name)} & self.reads


def _instructions(code: CodeType) -> Iterator[dis.Instruction]:
    yield from dis.get_instructions(code)
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _instructions(constant)


@lru_cache(maxsize=KEPT_STATEMENTS)
def _names(code: CodeType) -> tuple[frozenset[str], ...]:
    """The globals that it reads, those that it binds, and those that its functions bind."""
    inner = list(_instructions(code))
    return (
        frozenset(i.argval for i in inner if i.opname in ("LOAD_NAME", "LOAD_GLOBAL")),
        frozenset(i.argval for i in dis.get_instructions(code) if i.opname == "STORE_NAME"),
        frozenset(i.argval for i in inner if i.opname == "STORE_GLOBAL"),
    )


def compiled(tree: ast.Module, filename: str) -> list[Statement]:
    flags = compile(tree, filename, "exec", dont_inherit=True).co_flags & __future__.annotations.compiler_flag
    found = []
    for node in tree.body:
        code = compile(ast.Module([node], []), filename, "exec", flags, dont_inherit=True)
        reads, binds, rebinds = _names(code)
        found.append(
            Statement(node, marshal.dumps(code), set(reads), {*binds, *rebinds, *(_assigned_into(node) & reads)})
        )
    return found


def _assigned_into(statement: ast.stmt) -> set[str]:
    """`ModelNew.forward = f` and `TABLE[key] = value` change what the name stands for."""
    names = set()
    for target in statement.targets if isinstance(statement, ast.Assign) else []:
        if isinstance(target, ast.Attribute | ast.Subscript) and isinstance(target.value, ast.Name):
            names.add(target.value.id)
    return names


def _needed(statements: list[Statement], roots: set[str]) -> set[str]:
    names = set(roots)
    while more := {name for s in statements if s.binds & names for name in s.reads} - names:
        names |= more
    return names


def execute(statements: list[Statement], namespace: dict[str, Any], roots: set[str]) -> list[str]:
    """Execute what `roots` need, and all else that is not script. Returns notes on statements that could not run."""
    needed, users, lost, notes = _needed(statements, roots), set(roots), set[str](), []
    for statement in statements:
        is_needed, is_definition = bool(statement.binds & needed), isinstance(statement.node, DEFINITIONS)
        if is_definition and statement.calls & users:
            users |= statement.binds  # such as main()
        if not (is_needed or is_definition) and (statement.calls & users or statement.reads & lost):
            lost |= statement.binds | {SCRIPT}
            continue
        try:
            exec(marshal.loads(statement.code), namespace)
        except (Exception, NotEmulated) as error:
            for_a_device = isinstance(error, NotEmulated) or DEVICE_WORD.search(_words(statement, error))
            if is_needed or not (for_a_device or lost):  # the rest of a script misses the part that was left out
                raise
            lost |= statement.binds | {SCRIPT}
            notes.append(
                f"line {statement.node.lineno} does not run here and nothing depends on it, so it was left out"
            )
    return notes


def _words(statement: Statement, error: BaseException) -> str:
    return f"{ast.unparse(statement.node)} {error}"


class Listing:
    def __init__(self, filename: str, text: str) -> None:
        self._filename, self._text = filename, text
        self._tree = ast.parse(text, filename)
        self._bindings = [(binding, binding.given) for binding in constants.bindings(self._tree)]
        self.given = {binding.name: given for binding, given in self._bindings}
        self.named = named_in(self._tree)

    @cached_property
    def _as_written(self) -> list[Statement]:
        return compiled(standin.rewrite(self._tree), self._filename)

    def statements(self, overrides: Mapping[str, str], given: Mapping[str, int | str]) -> list[Statement]:
        """With the constants overridden that have the problem's `given` values."""
        changed = [b for b, value in self._bindings if b.name in overrides and value == given[b.name]]
        if not all(self._is_plain_size(binding, overrides[binding.name]) for binding in changed):
            tree = ast.parse(self._text, self._filename)
            constants.override(tree, overrides, given)
            return compiled(standin.rewrite(tree), self._filename)
        found = list(self._as_written)
        for binding in changed:
            at = next(at for at, statement in enumerate(found) if statement.node is binding.statement)
            found.insert(at + 1, _assignment(binding, int(overrides[binding.name]), self._filename))
        return found

    def _is_plain_size(self, binding: constants.Binding, value: str) -> bool:
        """One more line at the top level sets it, and no other statement changes."""
        return binding.body is self._tree.body and not binding.element and value.isascii() and value.isdecimal()


def _assignment(binding: constants.Binding, size: int, filename: str) -> Statement:
    code = compile(f"{binding.name} = {size}", filename, "exec", dont_inherit=True)
    return Statement(binding.statement, marshal.dumps(code), set(), {binding.name})


def listing(path: str) -> Listing:
    """The file is read each time, since it may have been edited."""
    return listing_of(*source.code(path))


def listing_of(filename: str, text: str) -> Listing:
    return _listing(filename, text, standin.devices.setting.target)


@lru_cache(maxsize=KEPT_LISTINGS)
def _listing(filename: str, text: str, target: str | None) -> Listing:
    return Listing(filename, text)


def named_in(tree: ast.Module) -> frozenset[str | None]:
    """The keywords, attributes and negative literals in a text."""
    found: set[str | None] = set()
    for node in ast.walk(tree):
        if isinstance(node, ast.keyword):
            found.add(node.arg)
        elif isinstance(node, ast.Attribute):
            found.add(node.attr)
        elif isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.USub) and isinstance(node.operand, ast.Constant):
            found.add(f"-{node.operand.value!r}")
    return frozenset(found)
