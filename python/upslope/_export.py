"""`export`. This file names the inputs and outputs; the library traces, checks and writes."""

import contextlib
import inspect
import os
import sys
import traceback
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from upslope import _core
from upslope._core import Error, Tensor
from upslope._operators import as_tensor
from upslope._samples import samples_in
from upslope.nn import Module

Axes = Sequence[int] | Mapping[int, str]
_PACKAGE = str(Path(__file__).parent)


def _replace_tensors(value: Any, name: str, replace: Callable[[str, Tensor], Any]) -> Any:
    """Copies nested dicts, lists and tuples, with `replace(name, tensor)` for each tensor."""
    if isinstance(value, Tensor | np.ndarray):
        return replace(name, as_tensor(value))
    prefix = f"{name}_" if name else ""
    if isinstance(value, Mapping):
        return {k: _replace_tensors(item, f"{prefix}{k}", replace) for k, item in value.items()}
    if not isinstance(value, tuple | list):
        return value
    keys = getattr(value, "_fields", range(len(value)))
    items = [
        _replace_tensors(item, f"{prefix}{k}", replace) for k, item in zip(keys, value, strict=True)
    ]
    return value._make(items) if hasattr(value, "_make") else type(value)(items)


def _named_tensors(value: Any, name: str) -> list[tuple[str, Tensor]]:
    found: list[tuple[str, Tensor]] = []
    _replace_tensors(value, name, lambda *entry: found.append(entry))
    return found


def _renamed(
    tensors: list[tuple[str, Tensor]], names: Sequence[str] | None, kind: str
) -> list[tuple[str, Tensor]]:
    if names is None:
        return tensors
    if len(names) != len(tensors):
        raise Error(f"export: there are {len(tensors)} {kind}(s), but {len(names)} name(s)")
    return [(name, tensor) for name, (_, tensor) in zip(names, tensors, strict=True)]


def _argument_names(function: Any, count: int) -> list[str]:
    try:
        signature = inspect.signature(
            function.forward if isinstance(function, Module) else function
        )
        names = [p.name for p in signature.parameters.values() if p.kind <= p.POSITIONAL_OR_KEYWORD]
    except (TypeError, ValueError):
        names = []
    spare = ["input"] if count == 1 else [f"input_{index}" for index in range(count)]
    return names[:count] + spare[len(names) :]


def _axis_names(name: str, axes: Axes) -> dict[int, str]:
    return dict(axes) if isinstance(axes, Mapping) else {axis: f"{name}_{axis}" for axis in axes}


def _restore_modes(module: Module, modes: dict[int, bool], is_root: bool = False) -> None:
    """Calls `train` or `eval`, parents first, since an override may do more than set the flag."""
    mode = modes.get(id(module), module.training)
    if is_root or mode != module.training:
        if mode:
            module.train()
        else:
            module.eval()
        module.training = mode
    for child in module.children():
        _restore_modes(child, modes)


@contextlib.contextmanager
def _in_eval_mode(function: Any) -> Iterator[None]:
    owner = getattr(function, "__self__", function)
    if not isinstance(owner, Module):
        yield
        return
    modes = {id(module): module.training for module in owner.modules()}
    try:
        owner.eval()
        yield
    finally:
        _restore_modes(owner, modes, is_root=True)


@contextlib.contextmanager
def _pointing_at_the_line() -> Iterator[None]:
    """Adds the user's source line to an error that is raised while tracing."""
    try:
        yield
    except Exception as error:
        cause = str(error)
        if not isinstance(error, Error):
            if "_DynamicSize" not in cause:
                raise
            cause = "a dynamic size is used where Python needs a number; fix that axis"
        elif "not known until the model runs" in cause:
            cause += (
                ". Use operators such as `where` instead, or move this into a Function that has "
                "a `symbolic` method"
            )
        libraries = _PACKAGE, str(Path(np.__file__).parent), contextlib.__file__
        frames = [
            f
            for f in traceback.extract_tb(error.__traceback__)
            if not f.filename.startswith(libraries)
        ]
        if not frames:
            raise
        line = f"{frames[-1].filename}:{frames[-1].lineno}"
        raise Error(f"{line}: cannot export `{frames[-1].line}`: {cause}") from error


def export(
    function: Callable[..., Any],
    example_inputs: Any,
    path: str | os.PathLike[str],
    *,
    dynamic_axes: Mapping[str, Axes] | None = None,
    input_names: Sequence[str] | None = None,
    output_names: Sequence[str] | None = None,
    precision: str = "fp32",
    calibration: Any = None,
    op_file: str | os.PathLike[str] | None = None,
) -> None:
    """Traces a function or a module, and writes it as an .om file, or as ONNX if `path` says so.

    A module is traced in eval mode. The result is run on the examples and compared with the
    function before anything is written.

    - `example_inputs`: a tensor, a tuple of arguments, or a dict of keyword arguments.
    - `dynamic_axes`: for each input, the axes that may have any size, as in `{"x": [0]}` or, with
      names, `{"x": {0: "batch"}}`. Equal names mean equal sizes.
    - `input_names`, `output_names`: by default inputs are named after the arguments, and outputs
      are called `output`, or by the keys of a returned dict.
    - `precision`: "fp32", "fp16", "bf16", "int8", "int8-dynamic", "int8-weights" or "int4". ONNX
      takes only "fp32".
    - `calibration`: sample inputs, which "int8" needs. It is whatever `compile` takes, or a
      DataLoader or other iterable of tensors, arrays, (input, label) tuples or dicts, in batches of
      any size. With samples, the error against fp32 is printed on standard error.
    - `op_file`: a JSON list of the custom operators that the function uses.

    What a file could not repeat raises `Error`, with the source line: reading a value that depends
    on the inputs, reading a dynamic size as a number, or writing to a tensor from outside the call.
    Move such code into a `Function` that has a `symbolic` method.

    ```python
    up.export(model, up.randn(1, 3, 32, 32), "model.om", dynamic_axes={"input": {0: "batch"}})
    up.export(model, images, "small.om", precision="int8", calibration=loader)
    ```
    """
    by_keyword = isinstance(example_inputs, Mapping)
    if by_keyword:
        arguments = dict(example_inputs)
    else:
        given = example_inputs if isinstance(example_inputs, tuple | list) else (example_inputs,)
        arguments = dict(zip(_argument_names(function, len(given)), given, strict=True))
    by_path = _named_tensors(arguments, "")
    inputs = _renamed(by_path, input_names, "input")
    if calibration is not None and not isinstance(calibration, str | bytes | os.PathLike):
        paths = {path: name for (path, _), (name, _) in zip(by_path, inputs, strict=True)}
        calibration = samples_in(calibration, arguments, paths)
    axes = dynamic_axes or {}
    if unknown := set(axes) - {name for name, _ in inputs} - set(output_names or ()):
        names = ", ".join(name for name, _ in inputs)
        raise Error(f"export: there is no input {min(map(repr, unknown))}; the inputs are: {names}")

    def run(tensors: list[Tensor]) -> list[tuple[str, Tensor]]:
        remaining = iter(tensors)
        values = _replace_tensors(arguments, "", lambda *_: next(remaining))
        with _pointing_at_the_line():
            result = function(**values) if by_keyword else function(*values.values())
        has_names = isinstance(result, Mapping) or hasattr(result, "_fields")
        return _renamed(
            _named_tensors(result, "" if has_names else "output"), output_names, "output"
        )

    rows = [(name, tensor, _axis_names(name, axes.get(name, ()))) for name, tensor in inputs]
    with _in_eval_mode(function):
        warning, report = _core._export(run, rows, path, precision, calibration, op_file)
    print(report, end="", file=sys.stderr)
    if warning:
        warnings.warn(f"{path}: {warning}", stacklevel=2)
