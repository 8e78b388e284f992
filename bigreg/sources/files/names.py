"""What a file's name says: its format, and whether it is data, lies beside data, or copies another file."""

import os
import re
from collections.abc import Sequence

from bigreg.sanitize import QUERY_TAG, safe_logger

logger = safe_logger(__name__)

_FORMATS = {
    **dict.fromkeys((".parquet", ".parq", ".pq"), "parquet"),
    **dict.fromkeys((".arrow", ".arrows", ".feather", ".ipc"), "arrow"),
    **dict.fromkeys((".csv", ".tsv", ".tab", ".psv"), "csv"),
}
_COMPRESSED = re.compile(r"\.(gz|gzip|bz2|zstd?|lz4|xz|zip)$", re.IGNORECASE)
_DOCUMENT = r"readme|licen[cs]e|changelog|manifest|(md5|sha\d+)sums?"
# Markers, documents, and the files of tools, this one included. They are left out in silence.
_COMPANION = re.compile(
    rf"^({_DOCUMENT})(\.txt)?$|^(thumbs\.db|desktop\.ini|\.ds_store|\.env|\.keep|\.rhistory)$|^(\._|\.git|~\$)"
    r"|^[._](success|done|(common_)?metadata|manifest|started_\d+|committed_\w+)$|_\$folder\$$|^[._].*\.json$"
    r"|\.(crc|md5|sha\d+|md|rst|html|pdf|png|svg|jpe?g|ya?ml|toml|log|py|r|sh|sql|ipynb|done|swp|lock)$"
    r"|\.bigreg(-part)?$|^\..*\.[0-9a-f]{12}\.tmp$",
    re.IGNORECASE,
)
_TOOL_FOLDERS = {".git", ".hg", ".svn", "__pycache__"}
# What may be data, and probably is not. It is left out with a warning.
_DOUBTFUL = re.compile(rf"^[._]|^({_DOCUMENT})\b|\.json$", re.IGNORECASE)
# What editors, downloads and copies leave behind. dask names its finished files 0.part, 1.part and so on.
_LEFTOVER = re.compile(
    r"(~|\.~\d+~|(?<=.)#|(?<!\d)\.part|\.(bak|backup|bk|old|orig|save|te?mp|partial|filepart|(cr)?download"
    r"|inprogress|_copying_)([._-]?\d+)*)$",
    re.IGNORECASE,
)
_DIGITS = re.compile(r"\d+")
_COPY = re.compile(r"^copy of |( ?\(\d+\)|[ _.-]+(copy|backup|bak|old|orig)( ?\d+)?)+$", re.IGNORECASE)
# Most names are of this form, which spares them the patterns above.
_PLAIN = re.compile(r"([A-Za-z0-9][\w=-]*)\.(?:parquet|csv)")


def uncompressed(path: str) -> str:
    """A name without the suffix of a compression."""
    return _COMPRESSED.sub("", path)


def named_format(path: str) -> str | None:
    """The format that a file's name announces."""
    return _FORMATS.get(os.path.splitext(uncompressed(QUERY_TAG.sub("", path)))[1].lower())


def original_name(name: str) -> str:
    """What a name shares with those of its likely copies: `a` for `a.csv`, `a (1).csv` and `a.csv.bak`."""
    if plain := _PLAIN.fullmatch(name):
        return _COPY.sub("", plain[1])
    stem, *suffixes = _LEFTOVER.sub("", name).split(".")
    known = (place for place, suffix in enumerate(suffixes) if f".{suffix.lower()}" in (*_FORMATS, ".txt"))
    kept = uncompressed(".".join([stem, *suffixes[: next(known, None)]]))
    return _COPY.sub("", kept)


def is_data(name: str) -> bool:
    """Whether a file of this name is read when its folder is."""
    if name.startswith((".", "~$")):
        return False
    return bool(named_format(name)) or not any(
        re.search(no, name) for no in (_COMPANION, _DOUBTFUL, _LEFTOVER)
    )


def data_names(root: str, names: Sequence[str], pattern: str = "") -> list[str]:
    """The data among the files that a glob found under `root`, in order. It warns of what else may be."""
    kept, doubtful = [], []
    for name in names:
        if _PLAIN.fullmatch(name):
            kept.append(name)
            continue
        *folders, base = path_parts(name)
        hidden = hidden_folders(folders, pattern)
        suffix = os.path.splitext(base)[1]
        asked_for = bool(suffix) and pattern.endswith(suffix) and not base.startswith((".", "~$"))
        if not hidden and (asked_for or is_data(base)):
            kept.append(name)
        elif (asked_for or not _COMPANION.search(base)) and not hidden & _TOOL_FOLDERS:
            doubtful.append(name)
    warn_left_out(root, doubtful, "are hidden, JSON, or named like backups or documents")
    return sorted(kept, key=natural_order)


def hidden_folders(folders: Sequence[str], pattern: str) -> set[str]:
    """The folders that start with a dot or an underscore, but for partitions and those the glob spells."""
    return {
        name for name in folders if name[0] in "._" and "=" not in name and name not in pattern.split("/")
    }


def warn_left_out(root: str, names: Sequence[str], reason: str) -> None:
    if names:
        message = "Left out %d file(s) under %s that %s, such as %s; name a file to read it."
        logger.warning(message, len(names), root, reason, min(names))


def path_parts(path: str) -> list[str]:
    return path.replace(os.sep, "/").split("/")


def natural_order(name: str) -> tuple[str, str]:
    """The key that sorts part-2 before part-10."""
    return _DIGITS.sub(lambda digits: digits[0].zfill(20), name), name
