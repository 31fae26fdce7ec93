"""A file's text, parsed and compiled once, though it is loaded again for every size that is tried."""

import ast
import marshal
from collections.abc import Mapping
from functools import cached_property, lru_cache

from kernvet.problems import constants, source, statements
from kernvet.problems.statements import Statement
from kernvet.runtime import standin

KEPT_LISTINGS = 4  # a process works on one problem, and at most one candidate


class Listing:
    def __init__(self, filename: str, text: str) -> None:
        self._filename, self._text = filename, text
        self._tree = ast.parse(text, filename)
        self._bindings = [(binding, binding.given) for binding in constants.bindings(self._tree)]
        self.given = {binding.name: given for binding, given in self._bindings}
        self.named = named_in(self._tree)

    @cached_property
    def _as_written(self) -> list[Statement]:
        return statements.compiled(standin.rewrite(self._tree), self._filename)

    def statements(self, overrides: Mapping[str, str], given: Mapping[str, int | str]) -> list[Statement]:
        """With the constants overridden that have the problem's `given` values."""
        changed = [b for b, value in self._bindings if b.name in overrides and value == given[b.name]]
        if not all(self._is_plain_size(binding, overrides[binding.name]) for binding in changed):
            tree = ast.parse(self._text, self._filename)
            constants.override(tree, overrides, given)
            return statements.compiled(standin.rewrite(tree), self._filename)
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
    return listing_of(*source.read(path))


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
