"""Compares pretrained models with ONNX Runtime, each from one .om file at several input sizes."""

import os
import sys

import numpy as np
import onnxruntime

import upslope
from pretrained import MODELS, onnx_file


def worst_error(name: str) -> float:
    """Relative to each output's largest value."""
    source = onnx_file(name)
    upslope.compile(source, source.with_suffix(".om"))
    model = upslope.Model(source.with_suffix(".om"), os.environ.get("DEVICE", "cpu"))
    peer = onnxruntime.InferenceSession(source)
    errors = []
    for feed in MODELS[name].feeds:
        for actual, expected in zip(model.run(feed), peer.run(None, feed), strict=True):
            if actual.shape != expected.shape:
                sys.exit(f"{name}: an output is {actual.shape}, not {expected.shape}")
            errors.append(np.abs(actual - expected).max() / np.abs(expected).max())
    return float(np.max(errors))


def main(names: list[str]) -> None:
    failures = []
    for name in names or MODELS:
        error = worst_error(name)
        print(f"{name:20}{error:.1e}", flush=True)
        if not error <= MODELS[name].tolerance:
            failures.append(name)
    if failures:
        sys.exit(f"these differ from ONNX Runtime: {', '.join(failures)}")


if __name__ == "__main__":
    main(sys.argv[1:])
