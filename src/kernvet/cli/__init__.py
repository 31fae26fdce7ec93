"""The command line: one file a command."""

import click

import kernvet
from kernvet.cli.check import check
from kernvet.cli.cover import cover
from kernvet.cli.replay import replay
from kernvet.cli.run import run
from kernvet.cli.tolerance import tolerance


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(kernvet.__version__, prog_name="kernvet")
def main() -> None:
    """Tells whether a kernel is right, and how fast it is, against a PyTorch reference."""


main.add_command(check)
main.add_command(cover)
main.add_command(replay)
main.add_command(run)
main.add_command(tolerance)
