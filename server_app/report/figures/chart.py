"""The matplotlib figure that all of ours are drawn on, with their style and how they are saved."""

import io
import threading
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from xml.dom import minidom

import numpy as np
from matplotlib import font_manager, style, ticker
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.text import Text
from matplotlib.textpath import text_to_path
from numpy.typing import ArrayLike

from base.arrays import Array
from base.errors import listing, printable
from server_app.report.style import COLOURS, INK, LINE, SOFT

_FONT = "DejaVu Sans"  # It comes with matplotlib, so the layout is the same on every machine.
_STYLE = {
    "font.family": [_FONT, "sans-serif"],
    "font.sans-serif": [_FONT],
    "font.size": 9,
    "text.color": INK,
    "text.parse_math": False,  # A `$` in a user's name is only a dollar sign.
    "axes.prop_cycle": f"cycler(color={COLOURS})",
    "axes.axisbelow": True,
    "axes.edgecolor": LINE,
    "axes.formatter.useoffset": False,
    "axes.grid": True,
    "axes.labelcolor": SOFT,
    "axes.titlelocation": "left",
    "axes.titlesize": 10,
    "axes.titley": 1,  # Finding a place for the title would measure every label again.
    "grid.color": LINE,
    "xtick.bottom": False,
    "xtick.color": SOFT,
    "ytick.left": False,
    "ytick.color": SOFT,
    "legend.frameon": False,
    "legend.handletextpad": 0.3,
    "savefig.dpi": 200,
    "pdf.fonttype": 42,  # TrueType, as journals often refuse the default of Type 3.
    "svg.fonttype": "none",  # Text stays text, which the viewer draws in any script.
}
#: Without a date, the same figure gives the same bytes.
_UNDATED = {"svg": {"Date": None}, "pdf": {"CreationDate": None}}
_POINTS_PER_INCH = 72
_LONGEST_LABEL = 40
_lock = threading.RLock()


@contextmanager
def house_style(**more: Any) -> Iterator[None]:
    """Apply our style inside the block, whatever the user's own is, and then restore theirs."""
    # matplotlib's settings belong to the whole process, so threads must take turns.
    with _lock, style.context(["default", _STYLE | more]), warnings.catch_warnings():
        # Measuring text in another script needs no glyphs. `Chart.savefig` finds fonts to draw it.
        warnings.filterwarnings("ignore", "Glyph .* missing from|Matplotlib currently does not")
        yield


class Chart(Figure):
    """A figure with one pair of axes, `ax`. Make it inside `house_style`.

    `name` is its key in `Run.figures`, and `description` is its alternative text. The size of the
    axes and the margins beside them are in points. They are fixed, because a layout engine would
    draw every figure twice.
    """

    def __init__(
        self,
        name: str,
        description: str,
        width: float = 160,
        height: float = 110,
        left: float = 56,
        right: float = 16,
    ) -> None:
        top, bottom = 24, 38
        across, up = left + width + right, bottom + height + top
        super().__init__(figsize=(across / _POINTS_PER_INCH, up / _POINTS_PER_INCH))
        self.ax = self.add_axes((left / across, bottom / up, width / across, height / up))
        self.ax.locator_params(nbins=6, steps=[1, 2, 5, 10])
        self.name, self.description = name, description
        self._tooltips: dict[str, Sequence[str]] = {}

    def dots(self, x: ArrayLike, y: ArrayLike, names: Sequence[str], **look: Any) -> None:
        """Plot points whose names appear when the pointer rests on them in the report."""
        gid = f"dots-{len(self._tooltips)}"
        self._tooltips[gid] = names
        self.ax.plot(x, y, "o", gid=gid, markeredgewidth=0, clip_on=False, **look)

    def legend_beside(self) -> None:
        """Name the labelled lines in the right margin."""
        self.ax.legend(loc="upper left", bbox_to_anchor=(1, 1))

    def savefig(self, fname: Any, **options: Any) -> None:
        """Save as matplotlib does, with no date in the file and with fonts for every script."""
        kind = options.get("format") or Path(str(fname)).suffix[1:].lower()
        options.setdefault("metadata", _UNDATED.get(kind))
        # The salt fixes an SVG's ids, and keeps them apart from those of the page's other figures.
        with house_style(**{"svg.hashsalt": ascii(self.name)}):
            if kind != "svg":
                _add_fonts(self.findobj(Text))
            super().savefig(fname, **options)

    def as_bytes(self, kind: str) -> bytes:
        """Return the content of a file of this kind, such as "svg" or "pdf"."""
        self.savefig(file := io.BytesIO(), format=kind)
        return file.getvalue()

    def _repr_svg_(self) -> str:
        """Show the figure in a notebook, even where pyplot has not been set up."""
        return self.as_bytes("svg").decode()

    def __html__(self) -> str:
        """Return the figure as an element of a page. Jinja2 inserts this without escaping it."""
        document = minidom.parseString(self.as_bytes("svg"))
        (svg,) = document.getElementsByTagName("svg")
        svg.setAttribute("role", "img")
        svg.setAttribute("aria-label", self.description)
        for group in svg.getElementsByTagName("g"):
            if gid := group.getAttribute("id"):
                group.removeAttribute("id")  # Every figure has the same ones.
            if gid in self._tooltips:
                dots = group.getElementsByTagName("use")
                for dot, name in zip(dots, self._tooltips[gid], strict=False):
                    title = dot.appendChild(document.createElement("title"))
                    title.appendChild(document.createTextNode(name))
        return svg.toxml()


def label(text: str, longest: int = _LONGEST_LABEL) -> str:
    """Make a user's text fit for a figure: one short line, with no control characters."""
    text = printable(text, but="\u00a0\u200c\u200d\u3000")  # spaces and joiners that scripts need
    return text if len(text) <= longest else f"{text[: longest - 1]}…"


def width_of(labels: Sequence[str]) -> float:
    """Return the width of the widest label in points."""
    font = font_manager.FontProperties()
    sizes = (text_to_path.get_text_width_height_descent(x, font, ismath=False) for x in labels)
    return max((width for width, _, _ in sizes), default=0)


def segments(starts: Array, ends: Array) -> Array:
    """Return one coordinate of many separate segments as a single line with gaps.

    That is one element in an SVG file, where a collection has one for every segment.
    """
    return np.column_stack([starts, ends, np.full(len(starts), np.nan)]).ravel()


def plain_log_ticks(axis: Axis) -> None:
    """Give a logarithmic axis a few round ticks, written as 0.01 and not as powers of ten."""
    low, high = axis.get_view_interval()
    if high < 5 * low:
        axis.set_major_locator(ticker.MaxNLocator(5, steps=[1, 2, 5, 10]))
    else:
        steps = (1, 2, 5) if high < 200 * low else (1,)
        axis.set_major_locator(ticker.LogLocator(subs=steps, numticks=6))
    axis.set_major_formatter("{x:g}")
    axis.set_minor_locator(ticker.NullLocator())


def _add_fonts(texts: Sequence[Text]) -> None:
    """Let the texts fall back on installed fonts for the characters that ours does not have."""
    missing = {character for text in texts for character in text.get_text()}
    families = []
    fonts = sorted(font_manager.fontManager.ttflist, key=lambda x: (x.name != _FONT, x.name))
    for font in fonts:
        # matplotlib's Last Resort font has every character, but only as a box.
        regular = font.style == "normal" and font.weight == 400 and "Last Resort" not in font.name
        if missing and regular:
            has = font_manager.get_font(font.fname).get_char_index
            if found := {character for character in missing if has(ord(character))}:
                missing -= found
                families.append(font.name)
    for text in texts:
        text.set_fontfamily([*dict.fromkeys([*text.get_fontfamily(), *families])])
    if missing:
        warnings.warn(
            f"No font that matplotlib knows has the characters {listing(sorted(missing), 4)}. Save "
            "the figure as SVG. Or install a font for them, such as one of Noto's, and delete the "
            "list of fonts in matplotlib's cache folder.",
            stacklevel=3,
        )
