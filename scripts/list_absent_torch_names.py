"""Writes the last section of docs/pytorch.md: the names of PyTorch that upslope.torch lacks.

    python scripts/list_absent_torch_names.py

It needs PyTorch.
"""

import functools
import inspect
import pkgutil
import re
import textwrap
import warnings
from pathlib import Path
from typing import Any

import torch

import upslope.torch
from count_torch_names import ABSENT, member_of
from upslope.torch import _layout

PAGE = Path(__file__).parents[1] / "docs" / "pytorch.md"
HEADING = "## Absent names"
FILLED = {*_layout.MEMBERS, *_layout.VIEWS}
OWNERS = """torch Tensor accelerator amp autograd autograd.forward_ad autograd.functional compiler
    cuda distributed distributions func hub jit library linalg nn nn.Module nn.functional nn.init
    nn.utils nn.utils.parametrizations nn.utils.rnn onnx optim optim.lr_scheduler random special
    testing utils.checkpoint utils.data"""
# These are counted, not listed. A name belongs to the first family that matches.
FAMILIES = {
    "Complex numbers": r"(?i)complex|conj|^c(float|double|half)$|^(imag|polar|angle)$|_as_real",
    "Sparse, nested and masked tensors": r"(?i)sparse|nested|jagged|coalesce|(col|row)_indices"
    r"|^(dense_dim|indices|values|hspmm|smm|sspaddmm)$",
    "Quantized tensors, and types under 16 bits": r"(?i)quant|^q_|^qu?int|qscheme"
    r"|^per_(channel|tensor)|fbgemm|int_repr|^u?int[1-7]$|^bits\d|^float[48]_",
    "One vendor's libraries and devices": r"(?i)cudnn|miopen|mkl|mtia|xpu|ipu|xla|hpu|maia|vulkan"
    r"|nccl|gloo|ucc|xccl|nvtx",
    "Typed storages": r"Storage",
    "Named axes": r"^(align_|refine_names|rename|has_names|names$)",
    "Symbolic sizes, and copying forms of views": r"^[sS]ym|(?<!index)_copy$",
}


def public_names(owner: Any) -> list[str]:
    """Those that PyTorch describes: its modules also hold imports and internal operators."""

    def is_public(name: str) -> bool:
        value = getattr(owner, name, None)
        home = getattr(value, "__module__", None) or type(value).__module__
        is_code = callable(value) or inspect.isdatadescriptor(value)
        is_theirs = home.startswith(("torch", "builtins")) and home != "torch._C"
        return isinstance(value, torch.dtype) or (is_code and is_theirs and bool(value.__doc__))

    names = getattr(owner, "__all__", dir(owner))
    return sorted(sorted({n for n in names if n[0] != "_" and is_public(n)}), key=str.lower)


def resolve(package: Any, path: str) -> Any:
    return package if path == "torch" else functools.reduce(member_of, path.split("."), package)


def is_absent(module: str) -> bool:
    """Whether there is no such module, or only one of placeholders."""
    ours = member_of(upslope.torch, module)
    is_empty = ours is not ABSENT and not ours.__spec__.origin and f"torch.{module}" not in FILLED
    return ours is ABSENT or is_empty


def paragraph(names: list[str]) -> str:
    return textwrap.fill(", ".join(f"`{name}`" for name in names), 120)


def section() -> str:
    counts, sections = dict.fromkeys(FAMILIES, 0), []
    for path in OWNERS.split():
        ours, names, listed = resolve(upslope.torch, path), public_names(resolve(torch, path)), []
        absent = [name for name in names if member_of(ours, name) is ABSENT]
        for name in absent:
            if family := next(
                (f for f, pattern in FAMILIES.items() if re.search(pattern, name)), ""
            ):
                counts[family] += 1
            else:
                listed.append(name)
        if listed:
            title = path if path == "torch" else f"torch.{path}"
            sections += [f"### `{title}`", paragraph(listed)]
    modules = [found.name for found in pkgutil.iter_modules(torch.__path__) if found.name[0] != "_"]
    rows = [f"| {family} | {count} |" for family, count in counts.items() if count]
    parts = [
        HEADING,
        f"These are the documented names of PyTorch {torch.__version__.partition('+')[0]} that "
        "`upslope.torch` lacks, or has only so that libraries\ncan import them. "
        "`scripts/list_absent_torch_names.py` writes this section.",
        "### Whole modules",
        paragraph([name for name in modules if is_absent(name)]),
        "### Families",
        "These names are counted here, and left out of the lists below.",
        "\n".join(["| Family | Absent names |", "|---|---|", *rows]),
        *sections,
    ]
    return "\n\n".join(parts) + "\n"


if __name__ == "__main__":
    warnings.simplefilter("ignore")  # some names warn that they are deprecated
    draft = PAGE.with_suffix(".new")
    draft.write_text(PAGE.read_text().partition(HEADING)[0] + section())
    draft.replace(PAGE)
