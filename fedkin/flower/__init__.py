"""IFCA and GTVMin as ordinary Flower strategies, for a ClientApp that only trains and evaluates.

They call the maths of fedkin's own methods. docs/flower.md shows their use.
"""

from fedkin.installation import refuse_shadowing

refuse_shadowing()

from fedkin.flower.client import choosing  # noqa: E402
from fedkin.flower.gtv import GTVMin  # noqa: E402
from fedkin.flower.ifca import IFCA  # noqa: E402
from fedkin.flower.strategy import Result  # noqa: E402

__all__ = ["IFCA", "GTVMin", "Result", "choosing"]
