"""One self-contained web page. It has no script, and its policy lets it load nothing."""

import base64
import html
from collections.abc import Sequence
from dataclasses import dataclass

from bigreg.output.text import escaped
from bigreg.sanitize import visible

_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"
_STYLE = """
body { font: 15px/1.5 system-ui, sans-serif; color: #222; background: #fff; max-width: 64rem;
       margin: 2rem auto; padding: 0 1rem; overflow-wrap: anywhere }
h1 { font-size: 1.5rem; margin-bottom: .2rem }
h2 { font-size: 1.2rem; margin-top: 2.2rem; border-bottom: 1px solid #ddd }
nav a { margin-right: 1rem; color: #2b6ca3; display: inline-block }
.note, figcaption { color: #666 }
.findings { background: #f3f7fb; border-left: 4px solid #2b6ca3; padding: .7rem 1rem .7rem 2rem }
.findings li + li { margin-top: .4rem }
.table { overflow: auto; max-height: 48rem; margin: .8rem 0 }
table { border-collapse: collapse; font-variant-numeric: tabular-nums; white-space: nowrap }
th, td { padding: .15rem .7rem }
thead th { border-bottom: 1px solid #999 }
tbody th { font-weight: normal }
tbody tr:nth-child(even) { background: #f6f6f6 }
figure { margin: 1.5rem 0 }
img { max-width: 100% }
@media print { nav { display: none } .table { max-height: none } figure { break-inside: avoid } }
"""


@dataclass(frozen=True)
class Section:
    title: str
    parts: Sequence[str]  # HTML, from the functions below.


def note(text: str) -> str:
    return f'<p class="note">{escaped(text)}</p>'


def bullets(texts: Sequence[str]) -> str:
    return f'<ul class="findings">{"".join(f"<li>{escaped(text)}</li>" for text in texts)}</ul>'


def table(markup: str) -> str:
    """`markup` is a result's own HTML, in which users' text is escaped already."""
    return f'<div class="table">{markup}</div>'


def picture(png: bytes, caption: str) -> str:
    encoded = base64.b64encode(png).decode()
    return (
        f'<figure><img alt="{html.escape(caption)}" src="data:image/png;base64,{encoded}">'
        f"<figcaption>{escaped(caption)}</figcaption></figure>"
    )


def page(title: str, subtitle: str, sections: Sequence[Section]) -> str:
    """A section without parts is left out."""
    shown = list(enumerate(section for section in sections if section.parts))
    links = "".join(f'<a href="#s{number}">{escaped(section.title)}</a>' for number, section in shown)
    body = "\n".join(
        f'<section><h2 id="s{number}">{escaped(section.title)}</h2>\n{"".join(section.parts)}</section>'
        for number, section in shown
    )
    return (
        '<!DOCTYPE html>\n<html lang="en"><head><meta charset="utf-8">\n'
        f'<meta http-equiv="Content-Security-Policy" content="{_POLICY}">\n'
        '<meta name="viewport" content="width=device-width, initial-scale=1">\n'
        f"<title>{html.escape(visible(title))}</title><style>{_STYLE}</style></head>\n"
        f"<body><h1>{escaped(title)}</h1>{note(subtitle)}<nav>{links}</nav>\n{body}</body></html>\n"
    )
