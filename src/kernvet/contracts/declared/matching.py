"""Matches what a user declared, one contract or a tuple or dict of them, with the parts of an output."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

from kernvet.contracts.declared.function import Asked, keys_below
from kernvet.contracts.declared.terms import Contract, Misfit, Subject, Terms


def terms_of(declared: Any, subject: Subject) -> Iterator[Terms]:
    """Raises Misfit."""
    if declared is None:
        return
    if isinstance(declared, Mapping | list | tuple):
        for key, part in _parts(declared, subject).items():
            yield from terms_of(part, _below(subject, f"{subject.path}[{key!r}]"))
    elif isinstance(declared, type) and issubclass(declared, Contract):
        raise Misfit(f"kv.{declared.__name__} is a class. Write kv.{declared.__name__}()")
    elif not (isinstance(declared, Contract) or callable(declared)):
        raise Misfit(f"{declared!r:.40} is no contract. Give one of kernvet's, a function, or None")
    elif not subject.own:
        raise Misfit(f"{subject.path} has a contract, and holds no tensor")
    else:
        yield declared._terms(subject) if isinstance(declared, Contract) else Asked(subject, declared)


def _parts(declared: Mapping[Any, Any] | list[Any] | tuple[Any, ...], subject: Subject) -> Mapping[Any, Any]:
    """A dict may leave keys out. A tuple has a place for every part, or a contract could land on the wrong one."""
    path = subject.path
    if path in subject.kinds:
        raise Misfit(f"the contracts are a {type(declared).__name__}, and {path} is {subject.kinds[path]}")
    keys = list(dict.fromkeys(keys_below(path, leaf)[0] for leaf in subject.kinds))
    parts = declared if isinstance(declared, Mapping) else dict(enumerate(declared))
    if not set(parts) <= set(keys) or not (isinstance(declared, Mapping) or len(parts) == len(keys)):
        raise Misfit(f"the contracts are for {list(parts)}, and {path} has {keys}")
    return parts


def _below(subject: Subject, path: str) -> Subject:
    kinds = within(path, subject.kinds)
    return replace(subject, path=path, kinds=kinds, own=within(path, subject.own))


def within(path: str, leaves: Mapping[str, Any]) -> dict[str, Any]:
    return {name: leaf for name, leaf in leaves.items() if name == path or name.startswith(path + "[")}
