"""How fedkin lies on disk, and the environment that it gives Flower.

The build hook reads this file too, so it imports nothing of ours.
"""

from importlib.util import find_spec
from pathlib import Path

APP_PACKAGES = ("base", "client_app", "data", "models", "server_app", "strategies")

FLOWER_ENVIRONMENT = {
    "FLWR_TELEMETRY_ENABLED": "0",
    "FLWR_DISABLE_UPDATE_CHECK": "1",
    "RAY_USAGE_STATS_ENABLED": "0",
    # Otherwise Flower installs every dependency again for each run.
    "FLWR_DISABLE_RUNTIME_DEPENDENCY_INSTALLATION": "1",
    # Otherwise a run silently joins any Ray cluster on the machine.
    "RAY_ADDRESS": "local",
    # Ray's coming default. Until it is set, every run prints a warning about it.
    "RAY_ACCEL_ENV_VAR_OVERRIDE_ON_ZERO": "0",
}

_PACKAGE = Path(__file__).resolve().parent
#: A wheel nests the app's packages under `fedkin`; in a checkout they stand beside it.
NESTED = (_PACKAGE / APP_PACKAGES[0]).is_dir()
APP_ROOT = _PACKAGE if NESTED else _PACKAGE.parent


def refuse_shadowing() -> None:
    """Fail clearly when a module of the user's hides one of a checkout's top-level packages."""
    for name in () if NESTED else APP_PACKAGES:
        spec = find_spec(name)
        if spec and spec.origin and not _is_ours(Path(spec.origin).resolve().parent):
            raise ImportError(
                f"{spec.origin} hides fedkin's own package {name!r}, which is a top-level name "
                "when fedkin runs from a checkout. Rename your module, or install fedkin "
                f"without --editable: pip install {APP_ROOT}"
            )


def _is_ours(package: Path) -> bool:
    """Whether a package is fedkin's, judged by the packages beside it.

    Under `flwr run`, our packages come from Flower's copy of the app.
    """
    siblings = all((package.parent / name).is_dir() for name in APP_PACKAGES)
    return package.name in APP_PACKAGES and siblings
