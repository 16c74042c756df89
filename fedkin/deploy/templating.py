"""The kits' text files, filled in."""

from pathlib import Path
from string import Template

from fedkin.deploy.kits import CARDS_ROUTE, SUPERLINK


class _Template(Template):
    delimiter = "%"  # compose and nginx both use the dollar


def render(name: str, /, **values: object) -> str:
    text = (Path(__file__).parent / "templates" / name).read_text("utf-8")
    return _Template(text).substitute(values)


def nginx_config(root: Path | str, scratch: Path | str, port: int, link: str, resolver: str) -> str:
    """Return the proxy's config. `root` holds the folders `proxy` and `cards`."""
    return render(
        "nginx.conf",
        route=CARDS_ROUTE,
        name=SUPERLINK,
        proxy=f"{root}/proxy",
        cards=f"{root}/cards",
        scratch=scratch,
        port=port,
        superlink=link,
        resolver=resolver,
    )
