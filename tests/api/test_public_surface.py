"""A program written against a release works in every later one."""

import re
import subprocess
from pathlib import Path

from list_public_names import PACKAGE, public_names

RECORDED = Path(__file__).parents[1] / "data" / "public_names.txt"


def test_the_public_names_are_the_recorded_ones():
    recorded, current = set(RECORDED.read_text().splitlines()), set(public_names())
    assert recorded - current == set(), "released names and parameters must stay"
    assert current - recorded == set(), "make these private, or run scripts/list_public_names.py"


def test_the_libraries_export_nothing_of_another_librarys():
    for library in (PACKAGE / "lib").glob("*.so"):
        symbols = subprocess.check_output(["nm", "-D", "--defined-only", library], text=True)
        assert [
            s for s in symbols.splitlines() if not re.search(r" (_Z\w{1,3}7upslope|upslope|acl)", s)
        ] == []
