"""The one error that users see, and helpers to word it."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches


class FedkinError(Exception):
    """Something that the user can put right. The message gives the cause and the remedy."""

    def __init__(self, message: str, discreet: str = "") -> None:
        """Take the message and, if it quotes a site's data, a `discreet` one that does not."""
        super().__init__(message)
        self.discreet = discreet or message


class UnreachableError(FedkinError):
    """Another host does not answer, which may pass."""


@contextmanager
def at_site(name: str) -> Iterator[None]:
    """Name the site in any `FedkinError` raised inside."""
    try:
        yield
    except FedkinError as error:
        if str(error).startswith(f"Site {name!r}: "):
            raise
        raise FedkinError(f"Site {name!r}: {error}", f"Site {name!r}: {error.discreet}") from None


def listing(names: Iterable[str], most: int = 8) -> str:
    """Quote the first few names and count the rest."""
    quoted = [repr(name) for name in names]
    rest = f" and {len(quoted) - most} more" if len(quoted) > most else ""
    return ", ".join(quoted[:most]) + rest


def printable(text: str, but: str = "") -> str:
    """Escape control characters, with which somebody could forge or hide a line."""
    return "".join(x if x.isprintable() or x in but else ascii(x)[1:-1] for x in text)


def count(number: int, noun: str) -> str:
    """Write a number with its noun, as in `1 row` or `3 rows`."""
    return f"1 {noun}" if number == 1 else f"{number} {noun}s"


def suggestion(name: str, known: Iterable[str]) -> str:
    """Return " Did you mean ...?" if `name` is close to a known one, and otherwise nothing."""
    spellings = {other.casefold(): other for other in known}
    close = get_close_matches(name.casefold(), spellings, n=1, cutoff=0.7)
    return f" Did you mean {spellings[close[0]]!r}?" if close else ""
