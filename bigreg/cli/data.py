"""The commands that look after data and the cache."""

from dataclasses import asdict
from typing import Any

import click

import bigreg
from bigreg.cli.options import formatted, new_data, show


@click.command()
@formatted
@new_data
def inspect(data: Any, form: str) -> None:
    """Show how files will be read: dialect, types and rows."""
    found = bigreg.inspect(data)
    show(found, form, files=found.files, format=found.format, dialect=found.dialect, n_rows=found.rows)


@click.group()
def cache() -> None:
    """Look after a --cache folder."""


@cache.command()
@click.argument("directory", metavar="DIR")
@click.option("--older-than", metavar="AGE", help="Remove entries unused for this long, such as 30d.")
@click.option(
    "--max-size", metavar="SIZE", help="Then remove the least recently used beyond this, such as 5GB."
)
@formatted
def prune(directory: str, older_than: str | None, max_size: str | None, form: str) -> None:
    """Remove old entries. With neither option, only what killed jobs left unfinished."""
    pruned = bigreg.prune_cache(directory, older_than, max_size)
    show(bigreg.Table({name: [value] for name, value in asdict(pruned).items()}), form)
