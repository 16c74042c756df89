import json
import math

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from base import quick_json

_PLAIN = st.none() | st.booleans() | st.integers() | st.floats() | st.text()
_JSON = st.recursive(_PLAIN, lambda x: st.lists(x) | st.dictionaries(st.text(), x), max_leaves=6)


@given(_JSON)
@example({"caf\udce9": ["é", -0.0, 1e22, 5e-324, 10**30], 3: (np.float64(0.1), -math.inf)})
def test_it_writes_and_reads_what_pythons_module_does(content):
    text, expected = quick_json.dumps(content), repr(json.loads(json.dumps(content)))
    assert text.isascii()
    assert repr(json.loads(text)) == repr(quick_json.loads(text)) == expected


@pytest.mark.parametrize(
    ("content", "finite"),
    [({"NaN": ["Infinity", 1.5]}, True), ([{"a": math.nan}], False), ([-math.inf], False)],
)
def test_only_numbers_can_be_infinite(content, finite):
    assert quick_json.is_finite(content) == finite
