from collections import Counter

import pytest

from tests.reliability.sizes import LONG


@pytest.fixture(scope="module")
def figures(request):
    """Counts that the tests of one file add up. A long run prints them."""
    yield (counts := Counter())
    if LONG:
        print(
            "",
            request.node.name,
            *(f"{count:>12,}  {name}" for name, count in sorted(counts.items())),
            sep="\n",
        )
