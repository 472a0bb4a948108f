"""A program written against a release works in every later one."""

import hashlib
import re
import subprocess

import pytest

from compatibility import compare
from list_public_names import PACKAGE, RECORD, UNRELEASED, current_entries, entries_in

# Of the record's released part. Only a release changes it, by moving the heading UNRELEASED down.
RELEASED_DIGEST = "3cc88554af547664"


@pytest.fixture(scope="module")
def current():
    return current_entries()


def test_nothing_public_was_removed_or_changed(current):
    if breaks := compare(entries_in(RECORD.read_text()), current).breaks:
        pytest.fail("\n".join(["These changes break programs; undo them.", *breaks]), pytrace=False)


def test_each_addition_is_recorded(current):
    if additions := compare(entries_in(RECORD.read_text()), current).additions:
        advice = "Make these private, or run: python scripts/list_public_names.py --record"
        pytest.fail("\n".join([advice, *(f"added: {entry}" for entry in additions)]), pytrace=False)


def test_the_record_of_the_releases_is_unchanged():
    released = RECORD.read_text().partition(UNRELEASED)[0]
    assert hashlib.sha256(released.encode()).hexdigest()[:16] == RELEASED_DIGEST


def test_the_libraries_export_nothing_of_another_librarys():
    for library in (PACKAGE / "lib").glob("*.so"):
        symbols = subprocess.check_output(["nm", "-Dg", "--defined-only", library], text=True)
        assert [
            s for s in symbols.splitlines() if not re.search(r" (_Z\w{1,3}7upslope|upslope|acl)", s)
        ] == []
