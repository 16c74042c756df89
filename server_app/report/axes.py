"""Scales and framed plots, in SVG."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import cycle
from typing import Self

from server_app.report.markup import Content, Html, tag
from server_app.report.style import COLOURS

_LEFT, _RIGHT, _TOP, _BOTTOM = 58, 18, 22, 40
#: The style of a plot outside the report.
_ALONE = "text { font: 12px Arial, 'DejaVu Sans', sans-serif } .grid { stroke: #dde2e8 }"


@dataclass(frozen=True)
class Scale:
    low: float
    high: float
    ticks: Mapping[float, str]
    title: str = ""

    @classmethod
    def over(
        cls, values: Sequence[float], title: str = "", form: str = "g", step: float = 0
    ) -> Self:
        """Cover the values, with ticks at round numbers that are at least `step` apart."""
        low, high = min(values), max(values)
        margin = 0.06 * (high - low) if high - low > 1e-4 * abs(high) else 0.05 * abs(high) or 1
        low, high = low - margin, high + margin
        power = 10 ** math.floor(math.log10((high - low) / 6))
        gap = max(next(power * x for x in (1, 2, 5, 10) if (high - low) / (power * x) <= 6), step)
        ticks = [gap * at for at in range(math.ceil(low / gap), math.floor(high / gap) + 1)]
        return cls(low, high, {tick: format(tick, form) for tick in ticks}, title)

    @classmethod
    def of_powers(cls, exponents: Sequence[float], title: str = "") -> Self:
        scale = cls.over([math.floor(min(exponents)), math.ceil(max(exponents))], step=1)
        return cls(scale.low, scale.high, {x: f"{10.0**x:g}" for x in scale.ticks}, title)

    def share(self, value: float) -> float:
        return min(max((value - self.low) / (self.high - self.low), 0.0), 1.0)


@dataclass(frozen=True)
class Plot:
    across: Scale
    up: Scale
    width: int = 300
    height: int = 210

    @classmethod
    def inside(cls, across: Scale, up: Scale, width: float, height: float) -> Self:
        """Return a plot whose area within the axes has this size."""
        return cls(across, up, round(width + _LEFT + _RIGHT), round(height + _TOP + _BOTTOM))

    def x(self, value: float) -> float:
        return _LEFT + self.across.share(value) * (self.width - _LEFT - _RIGHT)

    def y(self, value: float) -> float:
        return _TOP + (1 - self.up.share(value)) * (self.height - _TOP - _BOTTOM)

    def curve(self, pairs: Iterable[tuple[float, float]], colour: str = COLOURS[0]) -> Html:
        points = " ".join(f"{self.x(x):.1f},{self.y(y):.1f}" for x, y in pairs)
        return tag("polyline", points=points, fill="none", stroke=colour, stroke_width=2)

    def dot(self, x: float, y: float, radius: float, colour: str, title: str = "") -> Html:
        hint = tag("title", title) if title else None
        return tag("circle", hint, cx=self.x(x), cy=self.y(y), r=radius, fill=colour)

    def draw(self, label: str, *marks: Content) -> Html:
        left, right, top, bottom = _LEFT, self.width - _RIGHT, _TOP, self.height - _BOTTOM
        below = {"x": (left + right) / 2, "y": bottom + 34, "text_anchor": "middle"}
        frame = [tag("text", self.up.title, x=2, y=12), tag("text", self.across.title, **below)]
        for tick, text in self.across.ticks.items():
            frame.append(tag("path.grid", d=f"M{self.x(tick):.1f} {top}V{bottom}"))
            frame.append(tag("text", text, x=self.x(tick), y=bottom + 16, text_anchor="middle"))
        for tick, text in self.up.ticks.items():
            frame.append(tag("path.grid", d=f"M{left} {self.y(tick):.1f}H{right}"))
            frame.append(tag("text", text, x=left - 6, y=self.y(tick) + 4, text_anchor="end"))
        return svg(label, self.width, self.height, frame, marks)


def svg(label: str, width: int, height: int, *marks: Content) -> Html:
    box = f"0 0 {width} {height}"
    return tag("svg", marks, viewBox=box, width=width, height=height, role="img", aria_label=label)


def key(text: str, colour: str) -> Html:
    return tag("span.key", svg("", 14, 12, tag("circle", cx=6, cy=6, r=5, fill=colour)), text)


def error_bars(
    lines: Mapping[str, Sequence[tuple[float, ...]]], across: Scale, title: str, joined: bool
) -> Html:
    """Return an SVG file of named lines, whose points have a place, a mean and a deviation."""
    ends = [y + sign * dy for line in lines.values() for _, y, dy in line for sign in (-1, 1)]
    plot, marks = Plot(across, Scale.over(ends, title), 640, 380), list[Content]()
    for at, ((name, line), colour) in enumerate(zip(lines.items(), cycle(COLOURS))):
        shift = 0 if joined else 0.3 * (at - (len(lines) - 1) / 2) / len(lines)
        marks.append(plot.curve([(x, y) for x, y, _ in line if joined], colour))
        for x, y, dy in ((x + shift, y, dy) for x, y, dy in line):
            marks += [plot.curve([(x, y - dy), (x, y + dy)], colour), plot.dot(x, y, 4, colour)]
        if len(lines) <= len(COLOURS):
            place = {"x": plot.x(math.inf) - 6, "y": _TOP + 16 * (at + 1), "text_anchor": "end"}
            marks.append(tag("text", name, fill=colour, **place))
    drawn = plot.draw(title, tag("style", Html(_ALONE)), marks)
    return Html(drawn.replace("<svg", '<svg xmlns="http://www.w3.org/2000/svg"', 1))
