"""Compares the public names with their record, tests/data/public_names.txt.

    python scripts/list_public_names.py            shows what was added, and what broke
    python scripts/list_public_names.py --record   adds the additions to the record

The record only grows: this script never changes or drops a line, so it cannot hide a break. A line
that starts with "#" is a comment. scripts/compatibility.py explains the others.
"""

import argparse
import re
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

import upslope
from compatibility import Declaration, Entry, compare
from public_headers import declarations_in
from public_python import python_declarations

PACKAGE = Path(upslope.__path__[0])
RECORD = Path(__file__).parents[1] / "tests" / "data" / "public_names.txt"
# The lines above this one are frozen. New ones go below it.
UNRELEASED = "# Added since the last release.\n"
COMMANDS = ["compile", "run", "classify", "inspect", "bench", "compare", "devices", "env"]


def declarations() -> Iterator[Declaration]:
    """All that can have a description: the names in Python, C++ and C."""
    yield from python_declarations()
    for folder in ("upslope", "acl"):
        for header in (PACKAGE / "include" / folder).rglob("*.h"):
            yield from declarations_in(header.read_text())


def output_of(*command: str | Path) -> str:
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout


def exported_symbols() -> Iterator[Entry]:
    for library in ("libascendcl.so", "libacl_dvpp.so"):
        symbols = output_of("nm", "-D", "--defined-only", PACKAGE / "lib" / library)
        yield from (Entry(f"{library} {name}") for name in re.findall(r" (acl\w+)", symbols))


def flags() -> Iterator[Entry]:
    for program, *words in (["atc"], ["npu-smi"], *(["upslope", c] for c in COMMANDS)):
        usage = output_of(PACKAGE / "bin" / program, *words, "--help")
        for flag in re.findall(r"(?<![\w-])--?[a-z][\w-]*", usage):
            yield Entry(" ".join([program, *words, flag]))


def current_entries() -> list[Entry]:
    return [*(found.entry for found in declarations()), *exported_symbols(), *flags()]


def entries_in(record: str) -> list[Entry]:
    return [Entry.parse(line) for line in record.splitlines() if line and line[0] != "#"]


def update(record: Path, current: list[Entry], writes: bool) -> None:
    """Prints the additions, and with `writes` records them. Exits with an error on any break."""
    released, heading, unreleased = record.read_text().partition(UNRELEASED)
    if not heading:
        sys.exit(f"{record} is empty or damaged; restore it from git")
    result = compare(entries_in(released + unreleased), current)
    for entry in result.additions:
        print(f"added: {entry}")
    if result.breaks:
        sys.exit("\n".join([*result.breaks, "These changes break programs. Nothing was recorded."]))
    if writes:
        lines = sorted([*unreleased.splitlines(), *map(str, result.additions)])
        draft = record.with_suffix(".new")
        draft.write_text(released + heading + "".join(f"{line}\n" for line in lines))
        draft.replace(record)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--record", action="store_true", help="add the additions to the record")
    arguments = parser.parse_args()
    update(RECORD, current_entries(), writes=arguments.record)
