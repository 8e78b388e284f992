"""Text made safe to show: without credentials, terminal escapes or spreadsheet formulas.

Every error and every log record passes through `safe_message`.
"""

import logging
import re
from typing import Any

# A password may hold / ? and @. A host followed by a port is no user, but a bucket has no port.
_URL = re.compile(
    r"""(?P<scheme>(?:(?P<bucket>s3a?|gc?s)|[a-z][\w+.-]+):/{1,2})
    (?:(?P<user>[^/?:\[]*:(?(bucket)|(?!\d+[/?]))[^@]*(?:@[^/?]*)?|[^/?]*)@)?
    (?P<rest>.*)""",
    re.DOTALL | re.IGNORECASE | re.VERBOSE,
)
_LINK = re.compile(r"::(?=[A-Za-z][\w+.-]*(?:://|::))")  # Between those of fsspec's chain.
# pathlib leaves one of the two slashes. The punctuation that follows belongs to the sentence.
_URL_IN_TEXT = re.compile(r"""\b[A-Za-z][\w+.-]{1,30}:/\S*[^\s'"),.:;]""")
# Such an option that strayed from its flag, or the query of a URL that has a space in it.
_ASSIGNED_SECRET = re.compile(
    r"""((?<![^\s'"])\w{0,30}(?:secret|token|password|_key|_key_id)=|\?[\w.%-]+=)[^\s=]\S*[^\s'"),.:;]""",
    re.IGNORECASE,
)
# Stands for the query of a web address, which is not kept.
QUERY_TAG = re.compile(r"#query-[0-9a-f]{12}$")
# C0 and C1 controls, line separators, the marks that reorder a line, and lone surrogates.
_CONTROLS = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
# A spreadsheet runs a cell that starts like this, unless it is a number or a range such as "-5 to 0".
_FORMULA = r"""(?=[\s"]*[=+\-@]\s*\S)"""
ADDED_APOSTROPHE = r"""(^|[,;\t\r\n])'([\s"]*[=+\-@])"""
_SIGNED_LABEL = re.compile(
    r"\s*[+-](\d+[.,]?\d*|[.,]\d+)([eE][+-]?\d+)?(([%°]?[A-Za-z]{0,3} +[A-Za-z]|[,;])[\w .,;%°+-]*)?\s*"
)


def url_parts(url: str) -> tuple[str, str | None, str]:
    """The scheme with its slashes, the user with the password, and the rest."""
    match = _URL.match(url)
    return (match["scheme"], match["user"], match["rest"]) if match else ("", None, url)


def url_links(url: str) -> list[str]:
    """The links of a chain such as `simplecache::https://...`."""
    return _LINK.split(url)


def public_url(url: str) -> str:
    """A location without the password and the query that it may hold."""
    return "::".join(map(_public_link, url_links(url))) if ":/" in url else url


def _public_link(url: str) -> str:
    scheme, user, rest = url_parts(url)
    if not scheme:
        return url
    if scheme.startswith("abfs") and user and ":" not in user:  # Azure puts the container's name there.
        rest = f"{user}@{rest}"
    # Only on the web is a lone ? no wildcard.
    query = r"\?.*|#\w+=.*" if scheme.lower().startswith("http") else r"\?[\w.%-]+=.*"
    return scheme + re.sub(query, "", rest, flags=re.DOTALL)


def redacted(text: str) -> str:
    """`text` without the secrets of its URLs, and without the values in such words as `token=...`."""
    return _ASSIGNED_SECRET.sub(r"\1***", _URL_IN_TEXT.sub(lambda url: public_url(url[0]), text))


def visible(text: str) -> str:
    """`text` with every character that could steer a terminal written as an escape, such as `\\x1b`."""
    return _CONTROLS.sub(lambda found: found[0].encode("unicode_escape").decode(), text)


def visible_lines(text: str) -> str:
    """Like `visible`, but line breaks stay."""
    return "\n".join(map(visible, text.split("\n")))


def spreadsheet_safe(text: str, separator: str) -> str:
    """A cell of CSV with an apostrophe before each part that a spreadsheet would run.

    One that splits at another character than `separator` takes no notice of the cell's quotes.
    """
    others = ";" if separator == "," else ",;"
    start = rf"(?:^|(?<=[{others}\t\r\n])){_FORMULA}"
    return re.sub(start, lambda found: "" if _SIGNED_LABEL.fullmatch(text, found.start()) else "'", text)


def before_csv(level: Any) -> Any:
    """A level, or a tuple of them, without the apostrophes that `spreadsheet_safe` may have added."""
    if isinstance(level, tuple):
        return tuple(map(before_csv, level))
    return re.sub(ADDED_APOSTROPHE, r"\1\2", level) if isinstance(level, str) and "'" in level else level


def safe_message(text: str) -> str:
    return visible_lines(redacted(text))


def safe_logger(name: str) -> logging.Logger:
    """A logger whose records are each one safe line."""
    logger = logging.getLogger(name)
    logger.addFilter(_make_safe)
    return logger


def _make_safe(record: logging.LogRecord) -> bool:
    message = record.getMessage()
    if (safe := visible(safe_message(message))) != message:
        record.msg, record.args = safe, ()
    return True
