"""The kits' text files, filled in."""

from pathlib import Path
from string import Template

from fedkin.deploy.kits import CARDS_ROUTE, SUPERLINK, CoordinatorKit


class _Template(Template):
    delimiter = "%"  # compose and nginx both use the dollar


def render(name: str, /, **values: object) -> str:
    text = (Path(__file__).parent / "templates" / name).read_text("utf-8")
    return _Template(text).substitute(values)


def nginx_config(plain: CoordinatorKit | None = None) -> str:
    """Return the proxy's config for its container or, given the kit, for a plain process."""
    if plain is None:
        places = {"proxy": "/proxy", "cards": "/cards", "scratch": "/tmp"}
        # Docker's own resolver, as a container that restarts may get another address.
        link = {"port": 8443, "superlink": f"{SUPERLINK}:8000", "resolver": "127.0.0.11"}
    else:
        folders = {"proxy": "proxy", "cards": "cards", "scratch": "state"}
        places = {key: str(plain.path / name) for key, name in folders.items()}
        link = {"port": plain.settings.port, "superlink": plain.control, "resolver": "127.0.0.1"}
    return render("nginx.conf", route=CARDS_ROUTE, name=SUPERLINK, **places, **link)
