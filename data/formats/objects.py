"""Columns of objects: torch tensors, PIL images, and images as Hugging Face stores them."""

import io
import sys
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from data.pictures import FORMATS, flattened
from data.tables.table import Table


def is_a(thing: object, module: str, name: str) -> bool:
    """Say whether `thing` is of a library's class, without importing the library."""
    return isinstance(thing, getattr(sys.modules.get(module), name, ()))


def with_arrays(
    table_of: Callable[[Iterable[tuple[Any, Any]], str], Table],
    columns: Iterable[tuple[str, Any]],
    origin: str,
    lists: bool = False,
) -> Table:
    """Make a table with `table_of`, after turning objects, and perhaps `lists`, into arrays.

    A column that cannot be turned stops a run only if it is used.
    """
    converted, faults = [], {}
    for name, cells in columns:
        try:
            converted.append((name, as_arrays(cells, lists)))
        except (OSError, ValueError) as error:
            converted.append((name, ["?"] * len(cells)))
            faults[name] = (
                f"cannot be read as arrays of one shape ({error}). Resize, pad or mend it"
            )
    table = table_of(converted, origin)
    return replace(table, faults=table.faults | faults)


def as_arrays(cells: Any, lists: bool = False) -> Any:
    """Return a column of objects as one array, or as a list of arrays if some are missing.

    Any other column is returned as it is.
    """
    if is_a(cells, "torch", "Tensor"):
        return _array(cells, axis=1)
    if getattr(getattr(cells, "dtype", None), "kind", "O") != "O" or getattr(cells, "ndim", 1) > 1:
        return cells
    cells = [*cells] if isinstance(cells, Iterator) else cells
    first = next((x for x in cells if not isinstance(x, float | None)), None)
    nested = isinstance(first, np.ndarray) and isinstance(next(first.flat, None), np.ndarray)
    nested |= lists and isinstance(first, list | tuple | np.ndarray)
    if not (nested or is_a(first, "torch", "Tensor") or _is_image(first)):
        return cells
    cells = _images(cells) if _is_image(first) else cells
    arrays: list[Any] = [x if x is None else _array(x) for x in cells]
    shapes = [x.shape for x in arrays if x is not None]
    if other := next((x for x in shapes if x != shapes[0]), None):
        raise ValueError(f"one row has {shapes[0]}, and another {other}")
    return np.stack(arrays) if len(shapes) == len(arrays) else arrays


def _array(cell: Any, axis: int = 0) -> Any:
    """Convert a cell, or with `axis=1` a column. The channels of a tensor's images go last."""
    if is_a(cell, "torch", "Tensor"):
        narrow = cell.is_floating_point() and cell.element_size() < 4  # NumPy has no bfloat16
        array = (cell.float() if narrow else cell).to_dense().numpy(force=True)
        if array.ndim == axis + 3 and not array.shape[-1] <= 4 < array.shape[axis]:
            return np.moveaxis(array, axis, -1)
        return array
    array = np.asarray(cell)
    # pandas holds a list of lists as an array of arrays.
    return np.array([*map(_array, array)]) if array.dtype == object and array.ndim else array


def _is_image(cell: Any) -> bool:
    stored = isinstance(cell, dict) and cell.keys() == {"bytes", "path"}
    return stored or is_a(cell, "PIL.Image", "Image")


def _images(cells: Iterable[Any]) -> list[Any]:
    """Decode images. If they have a palette, or differ in their channels, all become RGB."""
    from PIL import Image, ImageOps

    def decoded(cell: Any) -> Any:
        if not isinstance(cell, dict):
            return cell
        file = cell["path"] or "" if cell["bytes"] is None else io.BytesIO(cell["bytes"])
        with Image.open(file, formats=FORMATS) as image:
            return ImageOps.exif_transpose(image)

    images = [*map(decoded, cells)]
    if gaps := [at for at, image in enumerate(images) if not _is_image(image)]:
        raise ValueError(f"row {gaps[0] + 1} has no image")
    modes = {image.mode for image in images}
    if len(modes) > 1 or modes & {"P", "PA", "CMYK"}:
        return [flattened(image).convert("RGB") for image in images]
    return images
