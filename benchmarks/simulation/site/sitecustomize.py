"""Python runs this as it starts. The device comes with torch, so a process that imports none stays light."""

import importlib
import importlib.util
import sys
from importlib.machinery import ModuleSpec
from types import ModuleType

FOLLOWERS = {"torch": "simulated_cuda", "triton": "simulated_triton"}


class Finder:
    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if (follower := FOLLOWERS.pop(name, None)) is None:
            return None
        spec, FOLLOWERS[name] = importlib.util.find_spec(name), follower
        if spec is not None:
            execute = spec.loader.exec_module

            def followed(module: ModuleType) -> None:
                execute(module)
                importlib.import_module(follower)

            spec.loader.exec_module = followed
        return spec


sys.meta_path.insert(0, Finder())
