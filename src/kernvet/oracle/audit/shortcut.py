"""A way to leave work out, as plain data that the judge can hold."""

from dataclasses import dataclass

# The most sweeping first. The first three give one answer to all inputs, each at least as near as the one before.
CONSTANTS = ("zeros", "number", "answer")
PARTS = ("output", "input", "parameter")
KINDS = (*CONSTANTS, "identity", *PARTS)


@dataclass(frozen=True)
class Shortcut:
    kind: str
    subject: str = ""  # the input, output or parameter, by the reference's name
    fill: str = ""  # what stands in for it: "zeros", "ones", or its "first" value

    @property
    def name(self) -> str:
        return f"{self.kind}:{self.subject}" if self.subject else self.kind

    @property
    def trivial(self) -> bool:
        """A parameter that is left as it starts changes nothing until it has another value."""
        return self.kind == "parameter" and self.fill == "first"
