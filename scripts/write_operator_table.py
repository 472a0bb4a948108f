"""Writes docs/operators.md from the importer's own table."""

from pathlib import Path

from upslope import _core

PAGE = Path(__file__).parents[1] / "docs" / "operators.md"


def page_text() -> str:
    rows = [
        f"| {family} | {', '.join(names)} |" for family, names in _core._onnx_operators().items()
    ]
    lines = [
        "# ONNX operators",
        "",
        "`scripts/write_operator_table.py` writes this page.",
        "[models.md](models.md#onnx) has the limits.",
        "",
        "| Family | Operators |",
        "|---|---|",
    ]
    return "\n".join([*lines, *rows, ""])


if __name__ == "__main__":
    PAGE.write_text(page_text())
