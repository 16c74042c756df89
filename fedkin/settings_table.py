"""Every setting as a table, which docs/settings.md repeats."""

import json

from strategies.settings import accepted, defaults, definitions


def settings_table() -> str:
    lines, fields = ["| Setting | Default | Takes | Meaning |", "|---|---|---|---|"], definitions()
    for key, value in defaults().items():
        default = json.dumps(value).strip('"')
        meaning = " ".join((fields[key].description or "").split())
        cells = f"`{key}`", default and f"`{default}`", accepted(fields[key]), meaning
        lines.append(f"| {' | '.join(cells)} |")
    return "\n".join(lines)
