import math

import pytest

from base.arrays import is_finite


@pytest.mark.parametrize(
    ("content", "finite"),
    [({"NaN": ["Infinity", 1.5]}, True), ([{"a": math.nan}], False), ([-math.inf], False)],
)
def test_only_numbers_can_be_infinite(content, finite):
    assert is_finite(content) == finite
