"""What the doctor finds, as plain data."""

from dataclasses import dataclass

JUDGING = "judging"  # the ability without which there are no verdicts


@dataclass(frozen=True)
class Ability:
    name: str
    ok: bool
    summary: str
    remedy: str | None = None
    tried: bool = True  # else it was told from what is installed, or from another ability


@dataclass(frozen=True)
class Machine:
    kernvet: str
    python: str
    system: str
    cores: int
    memory_bytes: int
    abilities: tuple[Ability, ...]

    @property
    def can_judge(self) -> bool:
        return any(ability.ok for ability in self.abilities if ability.name == JUDGING)
