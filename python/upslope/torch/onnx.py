"""`torch.onnx`, whose `export` is Upslope's."""

import enum
import os
import tempfile
import warnings
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import IO, Any

import upslope
from upslope import _export
from upslope._core import Error
from upslope.torch import compiler

__all__ = ["TrainingMode", "export", "is_in_onnx_export", "register_custom_op_symbolic"]

is_in_onnx_export = compiler.is_exporting
_OPSET = 18
_TUNING = """artifacts_dir do_constant_folding dump_exported_program dynamo external_data fallback
    optimize profile report verbose verify"""


class TrainingMode(enum.Enum):
    """The mode to export a module in. Upslope exports only in `EVAL`."""

    EVAL, PRESERVE, TRAINING = range(3)


def export(
    model: Callable[..., Any],
    args: Any = (),
    f: str | os.PathLike[str] | IO[bytes] | None = None,
    *,
    kwargs: Mapping[str, Any] | None = None,
    input_names: Sequence[str] | None = None,
    output_names: Sequence[str] | None = None,
    opset_version: int | None = None,
    dynamic_axes: Mapping[str, Any] | None = None,
    export_params: bool = True,
    training: TrainingMode = TrainingMode.EVAL,
    **options: Any,
) -> None:
    """Writes a module or a function to the path or file `f` as ONNX, with `upslope.export`.

    The file has opset 18, so another `opset_version` gives a warning. Options that only tune
    PyTorch's exporter are accepted, and the others are refused.
    """
    refused = [name for name, value in options.items() if value and name not in _TUNING.split()]
    refused += ["export_params=False"] * (not export_params)
    refused += ["training"] * (training is not TrainingMode.EVAL)
    if refused:
        advice = "use dynamic_axes" if refused[0] == "dynamic_shapes" else "leave it out"
        raise Error(f"Upslope lacks torch.onnx.export's {refused[0]}; {advice}")
    if f is None:
        raise Error("torch.onnx.export: Upslope has no ONNXProgram to return; give a path as `f`")
    if opset_version not in (None, _OPSET):
        warnings.warn(f"Upslope writes opset {_OPSET}, not {opset_version}", stacklevel=2)
    inputs = args if isinstance(args, tuple) else (args,)
    if kwargs:
        names = _export._argument_names(model, len(inputs))
        inputs = dict(zip(names, inputs, strict=True), **kwargs)  # type: ignore[assignment]

    token = compiler._exporting.set(True)
    try:
        # upslope.export chooses the format by the file's name.
        with tempfile.TemporaryDirectory() as folder:
            is_path = isinstance(f, str | os.PathLike)
            draft = Path(folder, "model.onnx")
            is_direct = is_path and str(f).endswith((".onnx", ".om"))
            upslope.export(
                model,
                inputs,
                f if is_direct else draft,  # type: ignore[arg-type]
                dynamic_axes=dynamic_axes,
                input_names=input_names,
                output_names=output_names,
            )
            if not is_direct:
                (Path(f).write_bytes if is_path else f.write)(draft.read_bytes())  # type: ignore[arg-type, union-attr]
    finally:
        compiler._exporting.reset(token)


def register_custom_op_symbolic(symbolic_name: str, symbolic_fn: Any, opset_version: int) -> None:
    """Accepts a rule for an extension's operator, which cannot run here; refuses any other."""
    if symbolic_name.partition("::")[0] in ("", "aten", "prim"):
        raise Error(f"Upslope cannot change how {symbolic_name} is exported; wrap it in a Function")
