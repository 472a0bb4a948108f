"""Runs a program and saves what it feeds each session: python record.py PREFIX PROGRAM [ARG...]

The folder PREFIX-STEM gets model.onnx, a link to STEM.onnx, and the feeds 000.npz, 001.npz...
"""

import runpy
import sys
from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime


def record_sessions(prefix: str) -> None:
    run = onnxruntime.InferenceSession.run
    calls: Counter[Path] = Counter()

    def record_and_run(
        session: Any, output_names: Any, input_feed: Any, *rest: Any, **more: Any
    ) -> Any:
        model = Path(session._model_path).absolute()
        folder = Path(f"{prefix}-{model.stem}")
        if not calls[folder]:
            folder.mkdir(parents=True)
            (folder / "model.onnx").symlink_to(model)
        # Some programs feed lists, which take the input's type.
        feed = {x.name: np.asarray(input_feed[x.name], dtype_of(x)) for x in session.get_inputs()}
        np.savez(folder / f"{calls[folder]:03}.npz", allow_pickle=False, **feed)
        calls[folder] += 1
        return run(session, output_names, input_feed, *rest, **more)

    onnxruntime.InferenceSession.run = record_and_run


def dtype_of(argument: Any) -> Any:
    name = argument.type.removeprefix("tensor(").removesuffix(")").upper()
    return onnx.helper.tensor_dtype_to_np_dtype(onnx.TensorProto.DataType.Value(name))


if __name__ == "__main__":
    record_sessions(sys.argv[1])
    sys.argv = sys.argv[2:]
    runpy.run_path(sys.argv[0], run_name="__main__")
