"""What `import torch` does in an image that was built without it."""

import os
from contextlib import suppress
from pathlib import Path
from typing import NoReturn

from base.errors import FedkinError
from fedkin.deploy.kits import SiteKit, open_kit


class NoTorchError(FedkinError, ModuleNotFoundError):
    """A library that only tries torch can still catch it."""


def refuse_torch() -> NoReturn:
    whose = "the coordinator"
    with suppress(FedkinError):
        if isinstance(kit := open_kit(Path(os.environ.get("FEDKIN_KIT", ""))), SiteKit):
            whose = f"the site {kit.settings.site!r}"
    raise NoTorchError(
        f"This run needs torch, and the image of {whose} was built without it. There, set "
        "FEDKIN_EXTRAS=torch in .env, and run `docker compose up --build --detach`."
    )
