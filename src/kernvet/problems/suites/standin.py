"""Imports a suite file whose top level needs an accelerator, in a judge that has none. This changes torch for good."""

import importlib
import sys
from types import ModuleType

import torch

from kernvet.backends import errors, standin
from kernvet.problems.suites import module


def retry(path: str, error: BaseException) -> ModuleType | None:
    if torch.accelerator.is_available() or not errors.lacks(error):
        return None
    standin.install("cpu")
    if "triton" in sys.modules:  # kernels are only defined here, so its driver alone is needed
        target = importlib.import_module("kernvet.backends.triton.target")
        sys.modules["triton"].runtime.driver.set_active(target.Driver())
    return module.execute(module.compiled(path, standin.rewrite))
