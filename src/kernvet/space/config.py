"""One value for each knob."""

from collections.abc import Iterator, Mapping
from typing import Any, NoReturn

from kernvet.space.names import key_of, phrase


class Config(Mapping[str, Any]):
    """A read-only, hashable mapping from knob to value. `c.d` is `c["d"]`."""

    __slots__ = ("_values",)
    _values: dict[str, Any]

    def __init__(self, values: Mapping[str, Any]) -> None:
        object.__setattr__(self, "_values", dict(values))

    def __getitem__(self, name: str) -> Any:
        return self._values[name]

    def __getattr__(self, name: str) -> Any:
        if name not in self._values:
            raise AttributeError(f"there is no knob {name!r}. The knobs are: {', '.join(self._values)}")
        return self._values[name]

    def __setattr__(self, name: str, value: Any) -> NoReturn:
        raise AttributeError("a config is read-only")

    def __iter__(self) -> Iterator[str]:
        return iter(self._values)

    def __len__(self) -> int:
        return len(self._values)

    def __eq__(self, other: object) -> bool:
        if isinstance(other, Config):
            return key_of(self._values) == key_of(other._values)
        return super().__eq__(other)

    def __hash__(self) -> int:
        return hash(key_of(self._values))

    def __reduce__(self) -> tuple[Any, ...]:
        return Config, (self._values,)

    def __repr__(self) -> str:
        return f"Config({phrase(self)})"
