"""`compile`. The library compiles files; a live PyTorch module is first exported to ONNX here."""

import inspect
import os
import sys
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from upslope import _convert, _core
from upslope._core import Error

Shapes = Mapping[str, Sequence[int | None]]
_core._set_converter_python(sys.executable or "")


def _export_torch_module(module: Any, examples: Any, shapes: Shapes, target: Path) -> None:
    torch = sys.modules["torch"]
    if examples is None:
        raise Error("a PyTorch module is traced, so it needs example_inputs")
    keywords = dict(examples) if isinstance(examples, Mapping) else {}
    positional = (
        () if keywords else tuple(examples) if isinstance(examples, tuple | list) else (examples,)
    )
    bound = inspect.signature(module.forward).bind(*positional, **keywords).arguments
    open_axes = torch.export.ShapesCollection()
    for name, sizes in shapes.items():
        if not isinstance(bound.get(name), torch.Tensor):
            raise Error(f"a shape is given for '{name}', but forward takes: {', '.join(bound)}")
        axes = [axis for axis, size in enumerate(sizes) if size in (-1, None)]
        if any(
            size not in (-1, None, own) for size, own in zip(sizes, bound[name].shape, strict=False)
        ):
            raise Error(f"the shape {list(sizes)} does not fit the example of '{name}'")
        open_axes[bound[name]] = dict.fromkeys(axes, torch.export.Dim.DYNAMIC)
    modes = [(part, part.training) for _, part in module.named_modules(remove_duplicate=False)]
    try:
        dynamic = open_axes.dynamic_shapes(module, positional, keywords) if shapes else None
        _convert.export_torch(
            module.eval(), positional, target, kwargs=keywords, dynamic_shapes=dynamic
        )
    except Exception as error:
        raise Error(f"{type(module).__name__}: {_convert.cause_of(error)}") from error
    finally:
        # Parents come first, and `train` sets their children too. A subclass may override it.
        for part, mode in modes:
            if part.training != mode:
                part.train(mode)


def compile(
    model: Any,
    output: str | os.PathLike[str],
    *,
    shapes: Shapes | None = None,
    precision: str = "fp32",
    calibration: Any = None,
    optimize: bool = True,
    op_file: str | os.PathLike[str] | None = None,
    weight: str | os.PathLike[str] | None = None,
    example_inputs: Any = None,
    log: str = "error",
    zero_padding: bool = False,
) -> None:
    """Compiles a model to the .om file `output`.

    - `model`: an ONNX file, a TensorFlow SavedModel or frozen graph, a torch.export file, a MindIR
      file, a Caffe .prototxt, or a PyTorch module. PyTorch's and TensorFlow's loaders can run code
      from a file, so give only files that you trust.
    - `shapes`: replaces the shapes of the named inputs. -1 or None stands for any size.
    - `precision`: "fp32", "fp16", "bf16", "int8", "int8-dynamic", "int8-weights" or "int4".
    - `calibration`: sample inputs, which "int8" needs. It is a folder of images, .npy or .npz
      files, a JSON file of settings, or an iterable of input dicts. With samples, the error against
      fp32 is printed on standard error.
    - `optimize`: False turns the compiler's passes off, which only "fp32" allows.
    - `op_file`: a JSON list of custom operators.
    - `weight`: a Caffe model's .caffemodel file.
    - `example_inputs`: the arguments on which a PyTorch module is traced.
    - `log`: "debug" shows what another framework's converter prints.
    - `zero_padding`: for a transformer with an attention mask. Its outputs are zero at the tokens
      that the mask hides, and so those need not be computed.

    A model that cannot be compiled raises `Error`, and leaves an earlier file at `output` as it
    was.

    ```python
    up.compile("resnet50.onnx", "resnet50.om", shapes={"input": (-1, 3, 224, 224)})
    ```
    """
    shows_log = log == "debug"
    options = shapes, precision, calibration, optimize, op_file, weight, shows_log, zero_padding
    torch = sys.modules.get("torch")  # which is upslope.torch after its install()
    if torch and torch.__name__ == "torch" and isinstance(model, torch.nn.Module):
        with tempfile.TemporaryDirectory() as folder:
            _export_torch_module(model, example_inputs, shapes or {}, Path(folder, "model.onnx"))
            report = _core._compile(Path(folder, "model.onnx"), output, *options)
    elif example_inputs is not None or callable(model):
        raise Error("compile takes a file or a PyTorch module; for Upslope's own code, use export")
    else:
        report = _core._compile(model, output, *options)
    print(report, end="", file=sys.stderr)
