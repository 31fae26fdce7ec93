"""Paths as a sandbox must hold them, so that each spelling leads where it leads outside."""

import os
from collections.abc import Iterable
from dataclasses import dataclass, field

MOST_LINKS = 40  # in one path, as in Linux


@dataclass
class Layout:
    places: list[str] = field(default_factory=list)  # where the paths end
    folders: list[str] = field(default_factory=list)  # that they only pass through, and the links that they follow
    links: dict[str, str] = field(default_factory=dict)

    @classmethod
    def of(cls, paths: Iterable[str]) -> "Layout":
        """Of those that exist. A place inside another is left to that one."""
        layout = cls()
        ends = {layout._follow(os.path.join(os.getcwd(), path)) for path in paths if os.path.exists(path)}
        for end in sorted(ends):
            layout.places += [] if layout.holds(end) else [end]
        layout.folders = sorted(folder for folder in set(layout.folders) if not layout.holds(folder))
        layout.links = {link: target for link, target in layout.links.items() if not layout.holds(link)}
        return layout

    def holds(self, real: str) -> bool:
        return any(is_within(real, place) for place in self.places)

    def _follow(self, path: str) -> str:
        real, left, followed = "/", path.split("/"), 0
        while left:
            self.folders.append(real)
            real = os.path.normpath(os.path.join(real, left.pop(0)))
            if followed < MOST_LINKS and os.path.islink(real):
                target = self.links[real] = os.readlink(real)
                real, left = "/" if target.startswith("/") else os.path.dirname(real), target.split("/") + left
                followed += 1
        return real


def is_within(path: str, folder: str) -> bool:
    return f"{path}/".startswith(folder.rstrip("/") + "/")
