"""Collects the operators' `///` comments for Python: write_descriptions.py OUTPUT.py HEADER...

A comment belongs to the function that is declared right after it. upslope/_help.py looks it up by
the operator's name.
"""

import re
import sys
from pathlib import Path

DESCRIBED_FUNCTION = re.compile(r"^((?:///.*\n)+)\w[\w:<>, ]*? (\w+)\(", re.MULTILINE)


def descriptions_in(headers: list[Path]) -> dict[str, str]:
    found: dict[str, str] = {}
    for header in headers:
        for comment, name in DESCRIBED_FUNCTION.findall(header.read_text(encoding="utf-8")):
            if name in found:
                sys.exit(f"{header}: {name} has a /// comment already; make one of them a // one")
            found[name] = re.sub(r"(?m)^/// ?", "", comment).strip()
    return found


def main(output: Path, headers: list[Path]) -> None:
    described = sorted(descriptions_in(headers).items())
    entries = "".join(f"    {name!r}: {text!r},\n" for name, text in described)
    text = f"# Generated from the C++ headers.\nDESCRIPTIONS = {{\n{entries}}}\n"
    output.write_text(text, encoding="utf-8")


if __name__ == "__main__":
    main(Path(sys.argv[1]), [Path(argument) for argument in sys.argv[2:]])
