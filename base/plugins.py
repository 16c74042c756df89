"""A user's Python file, named as `FILE.py:function` or `FILE.py:Class`."""

import hashlib
import inspect
import sys
import traceback
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple, Self

from base.errors import FedkinError, listing, suggestion
from base.files import must_be

FOLDER = "plugins"
#: How the modules of such files are named.
PREFIX = "_fedkin_plugin_"
NOT_BUNDLED = (
    "names a file that did not come with the app, and a deployed node runs no other. Submit with "
    f"`fedkin run`, or put the file in {FOLDER}/."
)
# Beside the app's packages; one folder up in a wheel's bundle.
_ROOTS = Path(__file__).resolve().parents[1:3]


class Confinement(NamedTuple):
    """The only files that may be loaded, by their names in `plugins/`."""

    files: Mapping[str, bytes]
    admit: Callable[["Plugin"], None]
    """Raises for one that may not run."""


#: A node that runs only approved code sets this, for the life of its process.
confined: list[Confinement] = []


def in_file(name: str) -> bool:
    return ".py:" in name


def copy_name(name: str) -> str:
    """Return the name under which a user's file travels in the app's `plugins/`."""
    file = name.rpartition(":")[0].encode(errors="backslashreplace")
    return f"_{hashlib.sha256(file).hexdigest()[:16]}.py"


@dataclass(frozen=True)
class Plugin:
    path: Path
    function: str
    source: bytes
    in_bundle: bool
    name: str
    setting: str

    @classmethod
    def read(cls, name: str, setting: str = "model.name") -> Self:
        """Find the copy that came with the app; or the file; or one so named in `plugins/`."""
        file, _, function = name.rpartition(":")
        for files, admit in confined:
            source = files.get(copy_name(name), files.get(file.removeprefix(f"{FOLDER}/")))
            if source is None:
                raise FedkinError(f"{setting} {NOT_BUNDLED}")
            admit(plugin := cls(Path(file), function, source, True, name, setting))
            return plugin
        direct, folders = Path(file).expanduser(), [root / FOLDER for root in _ROOTS]
        copies = [folder / copy_name(name) for folder in folders]
        examples = [folder / file.removeprefix(f"{FOLDER}/") for folder in folders]
        for path in (*copies, direct, *examples):
            if path.is_file():
                inside = any(map(path.resolve().is_relative_to, folders))
                shown = direct if path in copies else path.absolute()
                with must_be("read", path):
                    return cls(shown, function, path.read_bytes(), inside, name, setting)
        raise FedkinError(
            f"{setting} names the file {file}, which does not exist. Correct the path; for plain "
            f"`flwr run`, put the file in the checkout's {FOLDER} folder."
        )

    @property
    def address(self) -> str:
        """Its name in another process. Each node has its own copy of a bundled file."""
        return self.name if self.in_bundle else f"{self.path}:{self.function}"

    @property
    def digest(self) -> str:
        return hashlib.sha256(self.source).hexdigest()

    def load(self) -> Callable[..., Any]:
        """Run the file once, under a private name, and return the function."""
        name = f"{PREFIX}{self.digest[:16]}"
        if name not in sys.modules:
            module = sys.modules[name] = ModuleType(name)
            module.__file__ = str(self.path)
            try:
                with self.blamed("cannot be loaded"):
                    exec(compile(self.source, self.path, "exec"), vars(module))
            except BaseException:
                del sys.modules[name]
                raise
        names = {k: v for k, v in vars(sys.modules[name]).items() if callable(v)}
        if self.function not in names:
            raise FedkinError(
                f"{self.path} defines no {self.function!r}.{suggestion(self.function, names)} "
                f"Correct {self.setting}."
            )
        function: Callable[..., Any] = names[self.function]
        return function

    @contextmanager
    def blamed(self, complaint: str, remedies: Mapping[str, str] | None = None) -> Iterator[None]:
        """Turn what the user's code raises into a message that gives its line.

        Each of the `remedies` is for the errors whose text holds its key.
        """
        try:
            yield
        except FedkinError:
            raise
        except Exception as error:
            frames = traceback.extract_tb(error.__traceback__)
            lines = [frame.lineno for frame in frames if frame.filename == str(self.path)]
            place = f", line {lines[-1]}," if lines else ""
            fault = f"The code in {self.path}{place} {complaint}: {type(error).__name__}"
            known = (remedy for key, remedy in (remedies or {}).items() if key in str(error))
            remedy = next(known, "Correct the file.")
            raise FedkinError(f"{fault}: {error}. {remedy}", f"{fault}. {remedy}") from None


def arguments(
    function: Callable[..., Any], offered: Mapping[str, Any], options: Mapping[str, Any]
) -> dict[str, Any]:
    """Return the `offered` arguments that the function names, and the user's options."""
    signature = inspect.signature(function)
    given = {name: value for name, value in offered.items() if name in signature.parameters}
    try:
        signature.bind(**given | dict(options))
    except TypeError as error:
        raise FedkinError(
            f"The model's {function.__name__}{signature} cannot be called: {error}. fedkin passes "
            f"those of {listing(offered)} that it names, and all of the setting `options`."
        ) from None
    return given | dict(options)
