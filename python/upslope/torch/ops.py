"""`torch.ops`, which holds the operators that `torch.library.custom_op` defines."""

from typing import NoReturn

__all__ = ["load_library"]


def load_library(path: str) -> NoReturn:
    """Raises `OSError`, which libraries take to mean that their compiled operators are absent."""
    raise OSError(f"Upslope cannot load {path}, which is compiled against PyTorch's C++ library")
