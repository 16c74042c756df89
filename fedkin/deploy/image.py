"""What `import torch` does in an image, or an installation from wheels, that lacks it."""

import os
from contextlib import suppress
from pathlib import Path
from typing import NoReturn

from base.errors import FedkinError
from fedkin.deploy.kits import SiteKit, in_container, open_kit


class NoTorchError(FedkinError, ModuleNotFoundError):
    """A library that only tries torch can still catch it."""


def refuse_torch() -> NoReturn:
    whose = "the coordinator"
    with suppress(FedkinError):
        if isinstance(kit := open_kit(Path(os.environ.get("FEDKIN_KIT", ""))), SiteKit):
            whose = f"the site {kit.settings.site!r}"
    if not in_container():
        raise NoTorchError(
            f"This run needs torch, and {whose} has none among its wheels. Fetch them again with "
            "`sh wheels.sh download torch`, and run `sh wheels.sh install` there."
        )
    raise NoTorchError(
        f"This run needs torch, and the image of {whose} was built without it. There, set "
        "FEDKIN_EXTRAS=torch in .env, and run `docker compose up --build --detach`."
    )
