"""An image file, which is decoded only when its pixels are needed."""

import hashlib
import io
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from base.arrays import Array
from base.errors import FedkinError
from base.files import must_be

if TYPE_CHECKING:
    from PIL import Image

SUFFIXES = ".png", ".jpg", ".jpeg", ".webp", ".bmp", ".gif", ".tif", ".tiff", ".pgm", ".ppm"
#: Pillow goes by the content, and would hand some other formats to outside programs.
FORMATS = "PNG", "JPEG", "WEBP", "BMP", "GIF", "TIFF", "PPM"
WHITE = 255


@dataclass(frozen=True)
class Picture:
    path: Path
    name: str
    """Its path within the folder that was given."""
    digest: str
    degrees: float = 0
    """How far a partition has turned it."""

    @property
    def content(self) -> str:
        return f"{self.digest} {self.degrees:g}"

    def open(self) -> "Image.Image":
        """Return it as a viewer shows it, in 8 bits of grey or colour.

        An EXIF orientation is applied. Of several frames, the first is taken.
        """
        from PIL import Image, ImageOps, UnidentifiedImageError

        try:
            with must_be("read", "it"):
                data = self.path.read_bytes()
            if hashlib.sha256(data).hexdigest() != self.digest:
                raise ValueError("it has changed since it was listed")
            image = ImageOps.exif_transpose(Image.open(io.BytesIO(data), formats=FORMATS))
            return flattened(image).rotate(
                self.degrees, Image.Resampling.BILINEAR, expand=self.degrees % 90 == 0
            )
        except Exception as error:  # each of Pillow's decoders has errors of its own
            why = "it is no image" if isinstance(error, UnidentifiedImageError) else error
            raise FedkinError(
                f"{self.path} cannot be decoded ({why}). Replace or remove it.",
                "one of its image files cannot be decoded. Its node's own log names the file.",
            ) from None

    def pixels(self, shape: tuple[int, ...]) -> Array:
        """Crop the middle to these proportions, and resize it."""
        from PIL import ImageOps

        height, width, channels = (*shape, 1)[:3]
        mode = {1: "L", 2: "LA", 3: "RGB"}.get(channels, "RGBA")
        return np.asarray(ImageOps.fit(self.open().convert(mode), (width, height)))


def flattened(image: "Image.Image") -> "Image.Image":
    """Lay an image on white, and scale 16 bits to 8, which Pillow would clip."""
    from PIL import Image

    if image.mode == "F":
        raise ValueError("its pixels are floating-point numbers, with no set white")
    if image.mode.startswith("I"):
        return Image.fromarray((np.asarray(image).clip(0, 2**16 - 1) >> 8).astype(np.uint8))
    mode = "L" if image.mode in ("1", "L", "LA") else "RGB"
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert(mode)


def as_column(pictures: list[Picture]) -> Array:
    """Return the files as a column. Its three axes mark it as one of images."""
    return np.array(pictures, dtype=object).reshape(-1, 1, 1)


def pictures_in(cells: Array) -> list[Picture]:
    """Return none unless the column holds image files."""
    return [*cells.ravel()] if cells.dtype == object else []
