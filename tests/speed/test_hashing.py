import rfc8785
from hypothesis import given
from hypothesis import strategies as st

from goalroom.core.hashing import canonical_json

SAFE = 2**53 - 1
LEAVES = st.none() | st.booleans() | st.text() | st.integers(-SAFE, SAFE) | st.floats(-1e300, 1e300)
KEYS = st.text("aAb_1\n\x7f") | st.text("a\uffff\U00010000")


@given(st.recursive(LEAVES, lambda inner: st.lists(inner) | st.dictionaries(KEYS, inner)))
def test_canonical_json_is_that_of_the_rfcs_library(value):
    assert canonical_json(value) == rfc8785.dumps(value)
