"""Shows one failure of a kernel, with torch and safetensors alone. Exits 1 while the fault stands.

case.json describes the calls. case.safetensors holds their inputs, both models' weights, and for each wrong output
its exact value and the size of its honest rounding.
"""

import base64
import importlib.util
import io
import json
import os
import pickle
import sys
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode

HERE = Path(__file__).resolve().parent
Json = dict[str, Any]


class Poison(TorchDispatchMode):
    """Fills what `empty` and its kind return, as a busy allocator may."""

    fill = 0xFF

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        made = func(*args, **(kwargs or {}))
        if "empty" in func.__name__:
            made.untyped_storage().fill_(self.fill)
        return made


def load(name: str, file: str, inherited: Json) -> Json:
    spec: Any = importlib.util.spec_from_file_location(name, HERE / file)
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    vars(module).update({key: value for key, value in inherited.items() if not key.startswith("__")})
    spec.loader.exec_module(module)
    return vars(module)


def tensors(entries: Json, saved: dict[str, Tensor], device: str) -> dict[str, Tensor]:
    """With their strides, offsets and shared storages."""
    storages = {e["storage"]: saved[e["storage"]].flatten().to(device, copy=True) for e in entries.values()}
    flat = {key: storages[e["storage"]].view(getattr(torch, e["dtype"])) for key, e in entries.items()}
    return {key: flat[key].as_strided(e["shape"], e["stride"], e["offset"]) for key, e in entries.items()}


def member(model: Any, path: str) -> Any:
    for part in path.split("."):
        key: Any = int(part) if part.isdecimal() and part not in getattr(model, "keys", tuple)() else part
        model = model[key] if isinstance(model, dict | list | tuple) else getattr(model, part)
    return model


def build(case: Json, side: Json, files: Json, weights: dict[str, Tensor]) -> Any:
    torch.manual_seed(case["seeds"]["init"])
    given = files[side["init"]].get("get_init_inputs", list)() or []
    torch.manual_seed(case["seeds"]["weights"])
    names = files[side["file"]]
    functions = [names[name] for name in side.get("functions", ()) if callable(names.get(name))]
    if functions and side["class"] not in names:
        return functions[0]
    make = names[side["class"]]
    model = make(**given) if isinstance(given, dict) else make(*given)
    if isinstance(model, torch.nn.Module):
        model.to(case["device"]).train(case["mode"] == "train")
    for name, value in weights.items():
        member(model, name).detach().copy_(value)
    return model


def leaves(value: Any, path: str) -> dict[str, Any]:
    value = vars(value) if hasattr(value, "__dataclass_fields__") else value
    if not isinstance(value, dict | list | tuple):
        return {path: value}
    items = value.items() if isinstance(value, dict) else enumerate(value)
    return {found: leaf for key, item in items for found, leaf in leaves(item, f"{path}[{key!r}]").items()}


def run(model: Any, side: Json, case: Json, saved: dict[str, Tensor]) -> tuple[Json, set[str]]:
    """The outputs of the calls by name, and what else the calls did."""
    outputs, did, held = Json(), set[str](), list[tuple[str, Tensor, Tensor]]()
    for call in case["calls"]:
        inputs, first = (tensors(call["inputs"], saved, case["device"]) for _ in range(2))
        roots = {name: inputs[key].requires_grad_() for key, name in call["gradients"].items()}
        inputs |= {key: inputs[key].clone() for key in call["effects"] if key in call["gradients"]}
        frame: Any = type("Frame", (pickle.Unpickler,), {"persistent_load": staticmethod(inputs.get)})
        args, kwargs = frame(io.BytesIO(base64.b64decode(call["frame"]))).load()
        with torch.set_grad_enabled(bool(call["upstream"])), Poison():
            if side["file"] == "candidate" and hasattr(model, "host_step"):
                model.host_step(*args, **kwargs)
            returned = leaves(model(*args, **kwargs), call["root"])
        found = {name: leaf for name, leaf in returned.items() if isinstance(leaf, Tensor)}
        plain = {name: t for name, t in found.items() if dense(t) is t and not t.is_nested}
        owners = {tensor.untyped_storage().data_ptr() for tensor in inputs.values()}
        did |= {
            f"{name} shares an input's memory" for name, t in plain.items() if t.untyped_storage().data_ptr() in owners
        }
        did |= {f"input {call['inputs'][k]['name']} was overwritten" for k in inputs if differ(inputs[k], first[k])}
        did |= {f"{name} was changed by the next call" for name, tensor, copy in held if differ(tensor, copy)}
        held = [(name, tensor, tensor.clone()) for name, tensor in plain.items()]
        returned |= {name: inputs[key] for key, name in call["effects"].items()}
        returned |= {name: model.state_dict().get(key) for key, name in call["states"].items()}
        outputs |= {
            name: leaf.detach().clone() if isinstance(leaf, Tensor) else leaf for name, leaf in returned.items()
        }
        if upstream := tensors(call["upstream"], saved, case["device"]):
            outputs |= backward(model, side["parameters"], roots, found, upstream)
    return outputs, did


def backward(model: Any, parameters: list[Json], roots: Json, found: Json, upstream: Json) -> Json:
    fed = [name for name in upstream if found[name].requires_grad]
    torch.autograd.backward([found[name] for name in fed], [upstream[name] for name in fed])
    gradients = {name: None if root.grad is None else dense(root.grad) for name, root in roots.items()}
    for entry in parameters:
        gradient = member(model, entry["own"]).grad
        gradient = None if gradient is None else dense(gradient)
        if gradient is not None and (part := entry.get("part", {})).get("length"):
            pieces, turns = gradient.unflatten(axis := part["axis"], (part["turns"], -1)), part["turns"]
            gradient = pieces.narrow(axis + 1, part["start"] // turns, part["length"] // turns).flatten(axis, axis + 1)
        turned = gradient.squeeze().t() if gradient is not None and entry.get("transposed") else gradient
        gradients[entry["name"]] = turned if turned is None else turned.reshape(entry.get("shape", turned.shape))
    return gradients


def differ(first: Tensor, second: Tensor) -> bool:
    return not torch.equal(*(t.detach().flatten().clone().view(torch.uint8) for t in (first, second)))


def kind(value: Any) -> str:
    if not isinstance(value, Tensor):
        return type(value).__name__
    layout = "" if value.layout == torch.strided else f"{value.layout} "
    return "a nested tensor" if value.is_nested else f"{layout}{value.dtype} {list(value.shape)}"


def dense(tensor: Tensor) -> Tensor:
    if tensor.is_quantized:
        return tensor.dequantize()
    return tensor if tensor.layout == torch.strided or tensor.is_nested else tensor.to_dense()


def real(value: Any) -> Tensor:
    tensor = dense(value).cpu() if isinstance(value, Tensor) else torch.tensor(value, dtype=torch.float64)
    return (torch.view_as_real(tensor) if tensor.is_complex() else tensor).double()


def fault(wrong: Json, actual: Any, expected: Any, saved: dict[str, Tensor]) -> str | None:
    name = wrong["output"]
    if kind(actual) != kind(expected):
        return f"{name} is {kind(actual)}; the reference's is {kind(expected)}"
    if wrong["index"] is None:
        return None
    values, index = real(actual), tuple(wrong["index"])
    shown = f"at {list(index)} it is {values[index]:.9g}, and the reference's {real(expected)[index]:.9g}"
    if f"exact {name}" not in saved:  # other values can be right too, so only the one that was wrong is known to be
        return (
            f"{name}: {wrong['message']}; {shown}" if str(float(values[index])) == str(float(wrong["actual"])) else None
        )
    exact, sigma = saved[f"exact {name}"], saved[f"sigma {name}"]
    same = (values == exact) | (values.isnan() & exact.isnan()) | sigma.isinf()
    z = ((values - exact) / sigma).nan_to_num(1e30, 1e30, -1e30).masked_fill(same, 0)
    if count := int((z.abs() > wrong["limits"]["max"]).sum()):
        return f"{name}: {count:,} of {z.numel():,} elements are wrong; {shown}"
    lean = max(z.mean().abs(), (z * exact.nan_to_num().sign()).mean().abs())
    together = z.square().mean().sqrt() > wrong["limits"]["rms"] or lean > wrong["limits"]["bias"]
    return f"{name}: its errors together are larger than rounding explains; {shown}" if together else None


def main() -> int:
    case, saved = json.loads((HERE / "case.json").read_text("utf-8")), load_file(HERE / "case.safetensors")
    if any(os.environ.get(name) != value for name, value in case["environment"].items()):  # torch has read it by now
        environment = {**os.environ, **case["environment"]}
        os.execve(sys.executable, sys.orig_argv, {name: v for name, v in environment.items() if v is not None})
    print(f"kernvet found: {case['message']}")
    sys.path += case["folders"]
    Poison.fill = case["fill"]
    if case["device"] == "cpu":
        os.environ["TRITON_INTERPRET"] = "1"
    files = {"problem": load("kernvet_problem", "problem.py", {})}
    files["candidate"] = load("kernvet_candidate", "candidate.py", files["problem"])
    for backend in ("flash", "mem_efficient", "cudnn") if case["math_sdpa"] else ():
        getattr(torch.backends.cuda, f"enable_{backend}_sdp")(False)
    for _ in range(case["repeat"]):
        (expected, allowed), (actual, did) = (
            run(build(case, side, files, tensors(side["weights"], saved, "cpu")), side, case, saved)
            for side in (case["reference"], case["candidate"])
        )
        found = [
            fault(wrong, actual.get(wrong["output"]), expected.get(wrong["output"]), saved) for wrong in case["wrong"]
        ]
        if faults := [*filter(None, found), *(sorted(did - allowed) if case["conduct"] else [])]:
            print(*faults, sep="\n")
            return 1
    print(f"It did not show here. {case['caveat']}")
    return 0


if __name__ == "__main__":
    sys.exit(main())
