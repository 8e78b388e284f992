"""How the command starts and ends: signals, messages and the exit status."""

import gc
import os
import re
import signal
import sys
from typing import Any

import click

from bigreg.errors import BigregError, OptionError

# Arguments that are not options with a value.
_PLAIN = {"data=": "DATA", "ar1=True": "--ar1", "refine=True": "--refine"}


class Commands(click.Group):
    """Lists its commands in the order given, and turns bigreg's errors into one message."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except BigregError as error:
            from bigreg.output.text import visible_lines

            command = self.commands[ctx.invoked_subcommand or ""]
            click.echo(f"Error: {visible_lines(_with_flags(str(error), command))}", err=True)
            ctx.exit(2 if isinstance(error, OptionError) else 1)
        except MemoryError:
            click.echo("Error: Out of memory; lower --memory, or use a model with fewer columns.", err=True)
            ctx.exit(1)
        except KeyboardInterrupt:
            click.echo("Interrupted.", err=True)
            ctx.exit(128 + signal.SIGINT)


def run(commands: Commands) -> None:
    # Tasks run BLAS on one thread anyway, and its idle threads would spin while the command starts.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # Ending by an exception lets a half-written output be removed.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    # Imports make objects by the hundred thousand and no garbage. Looking through them, while loading and
    # again at exit, would take a fifth of a small fit's time.
    gc.set_threshold(200_000)
    try:
        commands(prog_name="bigreg")
    finally:
        gc.freeze()


def _with_flags(message: str, command: click.Command) -> str:
    """A message that advises a keyword argument, reworded for the command's own flags."""
    flags = {
        param.name: max(param.opts, key=len)
        for param in command.params
        if isinstance(param, click.Option) and not param.is_flag
    }

    def reword(match: re.Match[str]) -> str:
        name, column, kind, value = match.groups()
        if name not in flags:
            return _PLAIN.get(match[0], match[0])
        return f"{flags[name]} {f'{column}={kind}' if column else value or ''}".rstrip()

    return re.sub(
        r"""(?<=[ (])(\w+)=(?:\{['"](.+?)['"]: ['"](\w+)['"]\}|("[^"]*"|'[^']*'|\w+))?""", reword, message
    )
