"""The command line: one file a command, which defines a function of the file's name."""

import importlib
import pkgutil

import click

import kernvet


class Commands(click.Group):
    """Imports only the command that is run."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return [name for name in _modules() if self.get_command(ctx, name)]

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        module = importlib.import_module(f"{__name__}.{cmd_name}") if cmd_name in _modules() else None
        return found if isinstance(found := getattr(module, cmd_name, None), click.Command) else None


def _modules() -> list[str]:
    return sorted(module.name for module in pkgutil.iter_modules(__path__))


@click.group(cls=Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(kernvet.__version__, prog_name="kernvet")
def main() -> None:
    """Tells whether a kernel is right, and how fast it is, against a PyTorch reference."""
