"""How the command starts and ends: signals, messages and the exit status."""

import errno
import gc
import io
import os
import re
import signal
import sys
import traceback
from contextlib import suppress
from typing import Any

import click

from bigreg.cli.options import PIPED, WORDS
from bigreg.errors import BigregError, OptionError
from bigreg.sanitize import safe_message

# Arguments that are not options with a value.
_PLAIN = {"data=": "DATA", "ar1=True": "--ar1", "refine=True": "--refine"}
_WRITE_FAILURES = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EBADF, errno.EIO)


class Commands(click.Group):
    """Lists its commands in the order given, and turns bigreg's errors into one message."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)

    def invoke(self, ctx: click.Context) -> Any:
        ctx.meta[WORDS] = tuple(ctx.args)
        try:
            return super().invoke(ctx)
        except click.ClickException as error:
            error.message = safe_message(error.message)  # type: ignore[misc]
            raise
        except BigregError as error:
            command = self.commands[ctx.invoked_subcommand or ""]
            click.echo(f"Error: {_with_flags(str(error), command)}", err=True)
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
    for number in signal.Signals:
        # One that is ignored, as under nohup, stays so.
        if number.name in ("SIGTERM", "SIGHUP", "SIGQUIT") and signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, _end)
    _prepare_streams()
    sys.excepthook = _print_traceback
    # Imports make objects by the hundred thousand and no garbage. Looking through them, while loading and
    # again at exit, would take a fifth of a small fit's time.
    gc.set_threshold(200_000)
    try:
        # On Windows click would expand the %% of a formula as a variable, and its * as a glob.
        commands(prog_name="bigreg", windows_expand_args=False)
    except OSError as error:
        # Failures of data and output files have become bigreg's errors, and click sees to a closed pipe.
        if error.filename or error.errno not in _WRITE_FAILURES:
            raise
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # Python flushes once more at exit.
        with suppress(OSError):
            click.echo(f"Error: Cannot write to standard output: {error.strerror}.", err=True)
        sys.exit(1)
    finally:
        gc.freeze()


def _end(number: int, _: object) -> None:
    """End by an exception, which lets a half-written output be removed. A hang-up often comes twice."""
    signal.signal(number, signal.SIG_IGN)
    sys.exit(128 + number)


def _print_traceback(_: object, error: BaseException, __: object) -> None:
    sys.stderr.write(safe_message("".join(traceback.format_exception(error))))


def _prepare_streams() -> None:
    """Stand in for closed streams: writing a result then fails, and messages are dropped."""
    sys.stdout = sys.stdout or os.fdopen(os.open(os.devnull, os.O_RDONLY), "w")
    sys.stderr = sys.stderr or os.fdopen(os.open(os.devnull, os.O_WRONLY), "w")
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")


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

    message = re.sub(r"\bscan\((types=[^()]*)\)", r"\1", message)
    message = re.sub(rf"[^\s'\"]+[/\\](?={PIPED})", "", message)  # The folder of its copy.
    return re.sub(
        r"""(?<=[ (])(\w+)=(?:\{['"](.+?)['"]: ['"](\w+)['"]\}|("[^"]*"|'[^']*'|\w+))?""", reword, message
    )
