"""Rewrites the modules that a user's file imports."""

import ast
import re
from importlib.machinery import SourceFileLoader
from types import CodeType

from .devices import ACCELERATORS, is_users
from .rewriting import rewrite

# A module with none of these words has nothing to rewrite, and loads from its cached bytecode as usual.
DEVICE_WORDS = re.compile(rf"device|triton|is_cpu|pin_memory|\.to\(|(\b|_)({'|'.join(ACCELERATORS)})\b".encode())


def install() -> None:
    """Rewritten code is never written to `__pycache__`, where a run without kernvet would find it."""
    get_code = SourceFileLoader.get_code

    def get_rewritten_code(loader: SourceFileLoader, fullname: str) -> CodeType | None:
        if is_users(loader.name, loader.path) and DEVICE_WORDS.search(source := loader.get_data(loader.path)):
            return compile(rewrite(ast.parse(source, loader.path)), loader.path, "exec", dont_inherit=True)
        return get_code(loader, fullname)

    SourceFileLoader.get_code = get_rewritten_code  # type: ignore[method-assign,assignment]
