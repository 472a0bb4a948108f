"""Every public name says what it is for: in Python, in C++ and in AscendCL's C headers."""

import pytest

from list_public_names import declarations


def test_every_public_name_has_a_description():
    if missing := sorted({found.entry.name for found in declarations() if not found.is_described}):
        advice = "Give each of these a docstring, or in a header a /// comment:"
        pytest.fail("\n".join([advice, *missing]), pytrace=False)
