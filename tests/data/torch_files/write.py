"""Wrote the files beside it, with PyTorch 2.16. torch_api/test_serialization.py reads them."""

import argparse
from pathlib import Path

import numpy as np
import torch

grid = torch.arange(12.0).reshape(3, 4)
weights = {
    "grid": grid,
    "view": grid.t()[1::2, 1:],
    "repeated": grid[0, 2].expand(2),
    "empty": grid[:0],
    "bfloat16": torch.tensor([1.5, -3], dtype=torch.bfloat16),
    "flags": torch.tensor([True, False]),
    "parameter": torch.nn.Parameter(torch.tensor(2.0, dtype=torch.float64)),
    "state": torch.nn.BatchNorm1d(1).state_dict(),
    "plain": [torch.float16, grid.shape, grid.device, {1}, b"\xff", argparse.Namespace(rate=0.5)],
    "numpy": [np.float32(0.25), np.arange(4).reshape(2, 2).T],
}
here = Path(__file__).parent
torch.save(weights, here / "legacy.pt", _use_new_zipfile_serialization=False)
torch.save(weights | {"uint16": torch.tensor([65535], dtype=torch.uint16)}, here / "zip.pt")
