"""TorchScript parses a function's source afresh, and knows no hooks: there, the accelerator is renamed to the CPU."""

import ast
from typing import Any

import torch

from . import survey
from .devices import ACCELERATORS, DEVICE_NAME, runs_users_code

ON_THE_CPU = dict.fromkeys(ACCELERATORS, "cpu") | {f"is_{name}": "is_cpu" for name in ACCELERATORS}


def install() -> None:
    frontend: Any = torch.jit.frontend
    parse = frontend.parse_def

    def parse_for_the_cpu(function: Any) -> Any:
        parsed = parse(function)
        is_users = runs_users_code(getattr(function, "__globals__", {}))
        if is_users and survey.accelerators_named(survey.telling(parsed.ast)):
            for node in ast.walk(parsed.ast):
                _rename(node)
        return parsed

    frontend.parse_def = parse_for_the_cpu


def _rename(node: ast.AST) -> None:
    if isinstance(node, ast.Attribute):
        node.attr = ON_THE_CPU.get(node.attr, node.attr)
    elif isinstance(node, ast.Constant) and isinstance(node.value, str) and DEVICE_NAME.fullmatch(node.value):
        node.value = "cpu"
