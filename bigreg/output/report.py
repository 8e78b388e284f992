"""One self-contained web page. It has no script, and its policy lets it load nothing."""

import base64
import html
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from bigreg.output.text import escaped
from bigreg.sanitize import visible

_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"
_STYLE = """
body { font: 15px/1.5 system-ui, sans-serif; color: #222; background: #fff; max-width: 64rem;
       margin: 2rem auto; padding: 0 1rem; overflow-wrap: anywhere }
h1 { font-size: 1.5rem; line-height: 1.25 }
h2 { font-size: 1.2rem; margin-top: 2.2rem; border-bottom: 1px solid #ddd }
nav a { margin-right: 1rem; color: #2b6ca3; display: inline-block }
.note, figcaption, dt { color: #666 }
dl { display: grid; grid-template-columns: max-content 1fr; gap: .2rem 1.2rem }
dd { margin: 0; white-space: pre-line }
.findings { background: #f3f7fb; border-left: 4px solid #2b6ca3; padding: .7rem 1rem .7rem 2rem }
.findings li + li { margin-top: .4rem }
.table { margin: .8rem 0 }
table { border-collapse: collapse; font-variant-numeric: tabular-nums }
th, td { padding: .15rem .7rem }
td { white-space: nowrap }
thead th { border-bottom: 1px solid #999; vertical-align: bottom; overflow-wrap: normal }
tbody th { font-weight: normal; min-width: 5em }
tbody tr:nth-child(even) { background: #f6f6f6 }
figure { margin: 1.5rem 0 }
img { max-width: 100% }
.beside { display: grid; grid-template-columns: repeat(auto-fill, minmax(min(100%, 24rem), 1fr)) }
.beside figure { margin: .6rem 0 }
.beside > div { padding-right: 1rem }
@media screen and (max-width: 40rem) {
  body { padding: 0 .6rem } h1 { font-size: 1.2rem }
  table { font-size: min(13px, 2.8vw) } th, td { padding: .15rem .3em } }
@media print {
  body { font-size: 10pt; margin: 0 } nav { display: none }
  h2, p:has(+ table, + .table, + .beside) { break-after: avoid }
  tr, figure, .findings { break-inside: avoid }
  img { max-height: 15cm } .beside { grid-template-columns: 1fr 1fr } }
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


def definitions(entries: Mapping[str, str]) -> str:
    """An entry without text is left out."""
    pairs = (f"<dt>{escaped(name)}</dt><dd>{escaped(text)}</dd>" for name, text in entries.items() if text)
    return f"<dl>{''.join(pairs)}</dl>"


def picture(png: bytes, caption: str, shown: bool = True) -> str:
    encoded = base64.b64encode(png).decode()
    below = f"<figcaption>{escaped(caption)}</figcaption>" * shown
    return (
        f'<figure><img alt="{html.escape(visible(caption))}" src="data:image/png;base64,{encoded}">'
        f"{below}</figure>"
    )


def beside(parts: Sequence[str]) -> str:
    """Some HTML in two columns, if the page is wide enough."""
    return f'<div class="beside">{"".join(f"<div>{part}</div>" for part in parts)}</div>'


def page(title: str, lead: str, sections: Sequence[Section]) -> str:
    """`lead` is HTML that follows the title. A section without parts is left out."""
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
        f"<body><h1>{escaped(title)}</h1>{lead}<nav>{links}</nav>\n{body}</body></html>\n"
    )
