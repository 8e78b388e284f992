"""The options that commands share. Each group reaches its command as one argument."""

import functools
import glob
import logging
import os
import re
import shutil
import sys
import tempfile
from collections.abc import Callable, Sequence
from typing import Any

import click

import bigreg
from bigreg.sanitize import safe_message

Decorator = Callable[[Callable[..., Any]], Callable[..., Any]]


def bundle(name: str, *options: Decorator) -> Decorator:
    """Declare options, and hand those that were given to the command as the dict `name`."""

    def decorate(command: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(command)
        def bundled(**arguments: Any) -> Any:
            values = {key: arguments.pop(key) for key in keys}
            return command(
                **arguments, **{name: {k: v for k, v in values.items() if v not in (None, (), {})}}
            )

        for option in reversed(options):
            option(bundled)
        keys = [
            param.name for param in vars(bundled)["__click_params__"][-len(options) :] if param.expose_value
        ]
        return bundled

    return decorate


def pairs(_: click.Context, param: click.Parameter, values: Sequence[str]) -> dict[str, str]:
    """The callback of a repeated NAME=VALUE option."""
    if not all("=" in value for value in values):
        raise click.BadParameter(f"write it as {param.metavar}.")
    return dict(value.rsplit("=", 1) for value in values)


def _settings(_: click.Context, param: click.Parameter, values: Sequence[str]) -> dict[str, str]:
    """Like `pairs`, where it is the value that may hold an =."""
    if not all(re.match(r"[\w.-]+=", value) for value in values):
        raise click.BadParameter(f"write it as {param.metavar}.")
    return dict(value.split("=", 1) for value in values)


def _globbed(_: click.Context, __: click.Parameter, names: Sequence[str]) -> list[str]:
    """Expand globs, which the shells of Windows leave to the program."""
    return [
        path for name in names for path in (not os.path.exists(name) and sorted(glob.glob(name))) or [name]
    ]


def _verbosity(_: click.Context, param: click.Parameter, count: int) -> None:
    if count:
        logging.basicConfig(format="%(asctime)s %(message)s" if param.name == "verbose" else "%(message)s")
        level = logging.ERROR if param.name == "quiet" else logging.INFO if count == 1 else logging.DEBUG
        logging.getLogger("bigreg").setLevel(level)


def _progress(_: click.Context, __: click.Parameter, wanted: bool | None) -> bool | None:
    return False if wanted is None and logging.getLogger("bigreg").level == logging.ERROR else wanted


_reading = bundle(
    "reading",
    click.option("--sep", help="The character between CSV cells, or 'tab'. Guessed by default."),
    click.option("--decimal", type=click.Choice([".", ","]), help="The decimal mark."),
    click.option("--thousands", help="The mark between groups of digits, or '' for none."),
    click.option("--quote", help="The quotation mark, or '' for none."),
    click.option("--escape", help="A backslash, if that marks a quote inside a cell, as Spark writes."),
    click.option("--encoding", help="The text encoding, if it is not UTF-8."),
    click.option("--skip", type=click.IntRange(0), metavar="N", help="The lines above the header."),
    click.option(
        "--skip-after-header", type=click.IntRange(0), metavar="N", help="The lines between header and rows."
    ),
    click.option("--skip-footer", type=click.IntRange(0), metavar="N", help="The lines below the table."),
    click.option("--header/--no-header", default=None, help="Without a header the columns are V1, V2, ..."),
    click.option(
        "--na", multiple=True, help="A mark of a missing value, in place of the usual ones. Repeatable."
    ),
    click.option(
        "--type",
        "types",
        multiple=True,
        metavar="COLUMN=TYPE",
        callback=pairs,
        help="number, integer, text, boolean, date or timestamp. Repeatable.",
    ),
    click.option("--date-format", metavar="PATTERN", help="How dates are written, such as %d/%m/%Y."),
    click.option(
        "--input-format", type=click.Choice(["csv", "parquet", "arrow"]), help="Guessed by default."
    ),
    click.option(
        "--storage-option",
        "storage_options",
        multiple=True,
        metavar="KEY=VALUE",
        callback=_settings,
        help="For an object store, such as its endpoint. Keep keys in the environment. Repeatable.",
    ),
    click.option("--split", type=click.Choice(["train", "test"]), help="Read one side of a random split."),
    click.option("--split-fraction", type=float, metavar="SHARE", help="That of train. By default, 0.8."),
    click.option("--split-seed", type=int, metavar="N", help="By default, 0."),
    click.option("--split-by", multiple=True, metavar="COLUMN", help="Keep its groups whole. Repeatable."),
)

running = bundle(
    "running",
    click.option("--scheduler", metavar="ADDRESS", help="A dask scheduler, or threads, sync or processes."),
    click.option(
        "--cache", metavar="DIR", help="Keep partial results here, to resume and to skip old files."
    ),
    click.option("--memory", metavar="SIZE", help="The memory budget, such as 2GB."),
    click.option("--scratch", metavar="DIR", help="Where to put what outgrows the memory, for a while."),
    click.option(
        "--progress/--no-progress", default=None, callback=_progress, help="By default, shown on a terminal."
    ),
    click.option(
        "-v",
        "--verbose",
        count=True,
        expose_value=False,
        callback=_verbosity,
        help="Log passes and cache misses.",
    ),
    click.option(
        "-q",
        "--quiet",
        is_flag=True,
        is_eager=True,
        expose_value=False,
        callback=_verbosity,
        help="Print only results and errors.",
    ),
)

PIPED = "standard input"
WORDS = "bigreg.words"  # The key of the command line among the context's `meta`.
FORMS = click.Choice(["text", "json", "csv"])
formatted = click.option("--format", "form", type=FORMS, default="text", help="How to print results.")
model_argument = click.argument("model_file", metavar="MODEL")
models_argument = click.argument(
    "model_files", metavar="MODEL...", nargs=-1, required=True, callback=_globbed
)


def _piped(ctx: click.Context, __: click.Parameter, names: Sequence[str]) -> Sequence[str]:
    """The files, with a copy of standard input for -, since a pipe cannot be read twice."""
    if "-" not in names:
        return names
    copy = os.path.join(ctx.with_resource(tempfile.TemporaryDirectory()), PIPED)
    try:
        with open(copy, "wb") as file:
            shutil.copyfileobj(sys.stdin.buffer, file)
    except OSError as error:
        raise click.ClickException(f"Cannot copy standard input to {copy}: {error.strerror}.") from error
    return [copy if name == "-" else name for name in names]


def _opening(paths: Decorator) -> Decorator:
    """Declare files and the options for reading them. The command gets `data`: a source, or None.

    If it takes `test_data` too, that is read in the same way. A split is of the first that is given.
    """

    def decorate(command: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(command)
        def opened(data: Sequence[str], reading: dict[str, Any], **arguments: Any) -> Any:
            both = {"data": data, "test_data": arguments.get("test_data")}
            given = {name: files for name, files in both.items() if files}
            if reading and not given:
                raise click.UsageError("The options for reading files need the files too.")
            side = reading.pop("split", None)
            how = {name[6:]: reading.pop(name) for name in list(reading) if name.startswith("split_")}
            if how and not side:
                raise click.UsageError(f"--split-{next(iter(how))} needs --split train or --split test.")
            options = {"format" if name == "input_format" else name: value for name, value in reading.items()}
            sources = {name: bigreg.scan(list(files), **options) for name, files in given.items()}
            if side:
                first = next(iter(given))
                sources[first] = bigreg.split(sources[first], **how)[side == "test"]
            return command(**{"data": None} | arguments | sources)

        return paths(_reading(opened))

    return decorate


data_argument = _opening(click.argument("data", metavar="DATA...", nargs=-1, required=True))
optional_data = _opening(click.argument("data", metavar="[DATA]...", nargs=-1))
new_data = _opening(click.argument("data", metavar="DATA...", nargs=-1, required=True, callback=_piped))
piped_data = _opening(click.argument("data", metavar="[DATA]...", nargs=-1, callback=_piped))
# For a command that only sometimes reads the fit's rows, as for a glm.
moved_data = _opening(
    click.option("--data", multiple=True, metavar="DATA", help="The fit's files, if they have moved.")
)


def show(result: Any, form: str, **extra: Any) -> None:
    """Print a result. `extra` adds objects to JSON."""
    from bigreg.output.render import render

    text = render(result, form, extra)
    # CSV is UTF-8, as in files. Text is for the terminal, in its encoding.
    click.echo(text.encode() if form == "csv" else text, nl=False)


def say(message: str) -> None:
    """Print a remark on standard error, unless the command is to be quiet."""
    if logging.getLogger("bigreg").level < logging.ERROR:
        click.echo(safe_message(message), err=True)


def writable(_: click.Context, __: click.Parameter, path: str | None) -> str | None:
    """The callback of an output option: a path that cannot be written fails before the work, not after."""
    from bigreg.storage import local_path
    from bigreg.storage.atomic import is_remote

    if path is not None and not is_remote(path):
        target = local_path(path)
        if os.path.isdir(target) or not (os.path.isdir(target.parent) and os.access(target.parent, os.W_OK)):
            raise click.BadParameter(f"{path} is not a file in a folder that exists and can be written.")
    return path
