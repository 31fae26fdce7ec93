"""The command line: one file a command, which defines a function of the file's name."""

import importlib
import pkgutil
from functools import partial
from typing import Any

import click

import kernvet
from kernvet.cli import helping


class Commands(click.Group):
    """Imports only the command that is run."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return [name for name in _modules() if self.get_command(ctx, name)]

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        module = importlib.import_module(f"{__name__}.{cmd_name}") if cmd_name in _modules() else None
        if not isinstance(found := getattr(module, cmd_name, None), click.Command):
            return None
        found.format_options = partial(helping.write_options, found)  # type: ignore[method-assign]
        return found

    def resolve_command(self, ctx: click.Context, args: list[str]) -> tuple[Any, Any, list[str]]:
        unknown = not (ctx.resilient_parsing or self.get_command(ctx, args[0]))
        if unknown and (meant := helping.meant(args, self.list_commands(ctx))):
            ctx.fail(f"No such command {args[0]!r}. Did you mean: {meant}")
        return super().resolve_command(ctx, args)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        commands = {name: self.get_command(ctx, name) for name in _modules()}
        rows = {name: (name, found.get_short_help_str(limit=120)) for name, found in commands.items() if found}
        helping.write(formatter, rows, helping.COMMANDS, "Commands")


def _modules() -> list[str]:
    return sorted(module.name for module in pkgutil.iter_modules(__path__))


@click.group(
    cls=Commands,
    epilog=helping.START,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)
@click.version_option(kernvet.__version__, prog_name="kernvet")
def main() -> None:
    """Tells whether a kernel is right, and how fast it is, against a PyTorch reference."""
