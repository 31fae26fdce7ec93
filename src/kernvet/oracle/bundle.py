"""Writes a failing case to a folder, with the script that shows it."""

import ast
import json
import math
import os
import shutil
from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from kernvet.contracts import close
from kernvet.contracts.close import dtype_name
from kernvet.contracts.compare import ALL_RUNS, Attempt
from kernvet.contracts.comparison import FINITE_BYTE, NAN_BYTE
from kernvet.core.result import Mismatch
from kernvet.oracle.backward import Backward
from kernvet.oracle.requests import Save
from kernvet.oracle.staged import Staged
from kernvet.problems import functions, listing, model, text
from kernvet.tensors.state import derive
from kernvet.tensors.transport import raw_bytes, unpack

Document = dict[str, Any]  # a part of case.json, which show.py reads without kernvet

PORTABLE = (
    torch.float64,
    torch.float32,
    torch.float16,
    torch.bfloat16,
    torch.int64,
    torch.int32,
    torch.int8,
    torch.bool,
)


def _functions(path: str) -> Document:
    """Those that the file may hold in place of a class."""
    try:
        offer = functions.offer(text.parse(path).body)
    except (text.Unreadable, SyntaxError):
        return {}
    return {"functions": [*offer.named, *offer.assigned]}


class Bundle:
    """`earlier` are the cases that come before the failing one."""

    def __init__(self, staged: Staged, earlier: list[Staged]) -> None:
        self.staged, self.earlier, self.reference = staged, earlier, staged.runner.reference
        self._saved: dict[str, Tensor] = {}

    def write(self, folder: Path, told: Save) -> None:
        from safetensors.torch import save_file

        problem, runner = self.reference.problem, self.staged.runner
        gradients = runner.invocation(0, runner.calls[0]).gradients
        own, weights = gradients.parameters if gradients else {}, unpack(told.weights) if told.weights else {}
        theirs = [asdict(told.counterparts[n]) | {"name": name} for n, name in own.items() if n in told.counterparts]
        case = {
            **{key: getattr(told, key) for key in ("message", "caveat", "repeat", "device", "environment")},
            "conduct": told.rule.conduct is not None,
            "mode": problem.mode,
            "math_sdpa": problem.math_sdpa,
            "fill": FINITE_BYTE if told.poison == "finite" else NAN_BYTE,
            "seeds": {name: derive(problem.seed, name) for name in ("init", "weights")},
            "folders": [os.path.dirname(os.path.abspath(path)) for path in (told.candidate, problem.path)],
            "reference": self._side("problem", "Model", "problem", model.tensors(self.reference.model(runner.weights)))
            | {"parameters": [{"own": ours, "name": name} for ours, name in own.items()]}
            | _functions(problem.path),
            "candidate": self._side("candidate", "ModelNew", told.init, weights)
            | {"parameters": theirs}
            | _functions(told.candidate),
            "calls": self._calls(),
            "wrong": [self._wrong(mismatch, told) for mismatch in told.mismatches],
        }
        save_file(self._saved, folder / "case.safetensors")
        (folder / "case.json").write_text(json.dumps(case, indent=1), "utf-8")
        self._copy(problem.path, folder / "problem.py")
        self._copy(told.candidate, folder / "candidate.py")
        shutil.copyfile(Path(__file__).with_name("show.py"), folder / "show.py")

    def _side(self, file: str, name: str, init: str, weights: Mapping[str, Tensor]) -> Document:
        return {"file": file, "class": name, "init": init, "weights": self._add(f"{name}.", weights, {})}

    def _calls(self) -> list[Document]:
        calls: list[Document] = []
        for staged in (*self.earlier, self.staged):
            runner = staged.runner
            for step, call in enumerate([*staged.before, *staged.calls], -len(staged.before)):
                made = runner.invocation(max(0, step), call)
                upstream = runner.upstream if isinstance(runner, Backward) else {}
                told = {key: getattr(made, key) for key in ("frame", "root", "states", "effects")}
                told["gradients"] = made.gradients.inputs if upstream and made.gradients else {}
                inputs = self._add(f"call {len(calls)}: ", call.tensors, self.reference.input_names)
                calls.append(told | {"inputs": inputs, "upstream": self._add("upstream of ", upstream, {})})
        return calls

    def _add(self, prefix: str, tensors: Mapping[str, Tensor], names: Mapping[str, str]) -> Document:
        """Whole storages, since safetensors refuses strides and aliases. A plain tensor keeps its shape."""
        storages: dict[int, str] = {}
        entries = {}
        for key, tensor in tensors.items():
            stored = storages.setdefault(tensor.untyped_storage()._cdata, prefix + names.get(key, key))
            whole = raw_bytes(tensor).cpu().clone().view(tensor.dtype if tensor.dtype in PORTABLE else torch.uint8)
            plain = tensor.is_contiguous() and whole.numel() == tensor.numel()
            self._saved.setdefault(stored, whole.view(tensor.shape) if plain else whole)
            window = {"shape": tensor.shape, "stride": tensor.stride(), "offset": tensor.storage_offset()}
            entries[key] = {"name": names.get(key, key), "storage": stored, "dtype": dtype_name(tensor.dtype), **window}
        return entries

    def _wrong(self, mismatch: Mismatch, told: Save) -> Document:
        name, made = mismatch.output, self.staged.made
        wrong = {key: getattr(mismatch, key) for key in ("output", "message", "index")} | {
            "actual": str(mismatch.actual)
        }
        if mismatch.allowed is None or name not in made.truth.exact or name in made.agreement.by_output:
            return wrong
        if told.rule.tolerances:
            exact, (atol, rtol) = made.truth.own[name].double(), told.rule.tolerances
            sigma, limits = atol + rtol * exact.abs(), dict.fromkeys(("max", "rms", "bias"), 1.0)
        else:
            attempt = Attempt(made.envelope(told.rule.precision), made.truth.own, ALL_RUNS)
            band, slack = attempt.bands[name], close.FEW_ELEMENTS / math.sqrt(max(1, attempt.bands[name].exact.numel()))
            exact, sigma = band.exact, (band.sigma * attempt.allowance(name)).masked_fill(band.free, math.inf)
            limits = {"max": close.MAX_Z, "rms": close.RMS_Z + slack, "bias": close.BIAS_Z + slack}
        self._saved |= {
            f"{what} {name}": t.cpu().contiguous().clone() for what, t in (("exact", exact), ("sigma", sigma))
        }
        return wrong | {"limits": limits}

    def _copy(self, path: str, target: Path) -> None:
        """With the constants that this case has."""
        try:
            tree = text.parse(path)
        except text.Unreadable:
            tree = ast.Module([], [])
        before = ast.dump(tree)
        listing.override(tree, self.reference.problem.overrides, self.reference.source.given)
        if ast.dump(tree) == before:
            shutil.copyfile(path, target)
        else:
            target.write_text(ast.unparse(tree) + "\n", "utf-8")
