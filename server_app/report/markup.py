"""HTML from parts. A plain `str` is always escaped, so users' text stays text."""

from collections.abc import Iterable, Sequence
from html import escape
from typing import TypeAlias

from base.errors import count
from server_app.report.formatting import figure


class Html(str):
    """Text that is already markup."""

    __slots__ = ()


Content: TypeAlias = "str | Iterable[Content] | None"
Cell: TypeAlias = str | float | None

#: A table with more rows scrolls, and can be filtered.
LONG = 25


def joined(content: Content) -> Html:
    return Html(_markup(content))


def _markup(content: Content) -> str:
    if isinstance(content, str):
        return content if isinstance(content, Html) else escape(content)
    return "".join(map(_markup, content or ()))


def tag(name: str, *content: Content, **attributes: object) -> Html:
    """`name` may end in a class, as in `p.note`. In an attribute's name, `_` is `-`."""
    name, _, style = name.partition(".")
    pairs = {"class": style} | attributes if style else attributes
    said = "".join([f' {key.replace("_", "-")}="{_value(x)}"' for key, x in pairs.items()])
    return Html(f"<{name}{said}>{''.join(map(_markup, content))}</{name}>")


def _value(value: object) -> str:
    return f"{value:.1f}" if isinstance(value, float) else escape(str(value))


def section(title: str, *content: Content) -> Html:
    """A section with nothing to show is left out."""
    body = joined(content)
    return tag("section", tag("h2", title), body) if body else Html()


def note(*content: Content) -> Html:
    return tag("p.note", *content)


def folded(title: str, *content: Content) -> Html:
    return tag("details", tag("summary", title), *content)


def table(
    header: Sequence[str], rows: Iterable[Sequence[Cell]], words: int = 1, chosen: int | None = None
) -> Html:
    """The first `words` columns are text, and the others figures. One row may be `chosen`."""

    def line(kind: str, cells: Sequence[Cell], style: str = "") -> str:
        """`tag` is too slow for the cells of thousands of sites."""
        texts = [_markup(x) if isinstance(x, str) else figure(x) for x in cells]
        left = [f'<{kind} class="w">{x}</{kind}>' for x in texts[:words]]
        right = [f"<{kind}>{x}</{kind}>" for x in texts[words:]]
        return f"<tr{style}>{''.join(left + right)}</tr>"

    body = [line("td", x, ' class="chosen"' * (at == chosen)) for at, x in enumerate(rows)]
    whole = tag("table", tag("thead", Html(line("th", header))), tag("tbody", Html("".join(body))))
    if len(body) <= LONG:
        return tag("div.wide", whole)
    hint = f"Filter {count(len(body), 'row')}"
    search = Html(f'<input type="search" placeholder="{hint}" aria-label="{hint}">')
    return tag("div", search, tag("div.long", whole))
