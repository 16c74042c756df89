"""Filling in the template of report.html."""

import base64
import hashlib
import re
from collections import defaultdict

from jinja2 import DictLoader, Environment, StrictUndefined

from base.arrays import Json
from base.errors import count, listing
from server_app.report import external, formatting, style, tables, template
from server_app.report.figures.groups import group_colours
from server_app.report.figures.registry import draw
from server_app.report.verdict import verdict
from server_app.result import Result
from strategies.selection.comparison import maths
from strategies.settings import defaults

#: The most figures of one kind, such as forest plots, that a report holds. A budget.
_MOST_FIGURES = 24

_JINJA = Environment(
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    loader=DictLoader({"external": external.SECTION}),
    extensions=["jinja2.ext.do"],
)
_JINJA.filters |= {
    "as_words": formatting.as_words,
    "display_name": formatting.display_name,
    "listing": listing,
    "number": formatting.format_number,
    "counted": count,
}
# The template's indentation would otherwise be repeated in each row of thousands.
_PAGE = _JINJA.from_string(re.sub(r"(?m)^ +", "", template.MACROS + template.PAGE))


def page(result: Result, history: list[Json]) -> str:
    """Return the report of a completed or failed run, as one page that needs no other file."""
    charts = defaultdict(list)
    for section, chart in draw(result, history, _MOST_FIGURES):
        charts[section].append(chart)
    completed = result.status == "completed"
    html = _PAGE.render(
        result=result,
        sentences=verdict(result) if completed else ["The run failed.", result.error],
        charts=charts,
        defaults=defaults(),
        external=external,
        formatting=formatting,
        group_colours=group_colours,
        maths=maths,
        style=style,
        tables=tables,
        script_hash=base64.b64encode(hashlib.sha256(style.SCRIPT.encode()).digest()).decode(),
    )
    return html.lstrip()
