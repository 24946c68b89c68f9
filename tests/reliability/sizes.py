"""The same tests run small in the suite, and large with GOALROOM_TEST_LONG=1."""

import os

LONG = bool(os.environ.get("GOALROOM_TEST_LONG"))


def size(quick, long):
    return long if LONG else quick
