"""Tensors with gradients, and a compiler and runtime for neural networks.

- To run a model, `compile` it to an .om file and open that as a `Model`.
- To compute with tensors, call the operators, which are here and in `upslope.ops`.
  `Tensor.backward` differentiates them, and a `Function` adds one with a gradient of its own.
- To train, use `nn`, `optim` and `utils.data`, then `export` the result.
- To make eager code faster, forward and backward, wrap it in `jit`.

The element types are `bool`, `uint8` to `uint64`, `int8` to `int64`, `float16`, `bfloat16`,
`float32` and `float64`. `short`, `int`, `long`, `half`, `float` and `double` are other names for
`int16`, `int32`, `int64`, `float16`, `float32` and `float64`.
"""

import copyreg
import math
from typing import TYPE_CHECKING

from upslope import _core, _missing
from upslope import autograd as autograd
from upslope import distributed as distributed
from upslope import linalg as linalg
from upslope import nn as nn
from upslope import ops as ops
from upslope import optim as optim
from upslope import utils as utils
from upslope._autocast import autocast as autocast
from upslope._checkpoints import load as load
from upslope._checkpoints import save as save
from upslope._compile import compile as compile
from upslope._core import Context as Context
from upslope._core import DType as DType
from upslope._core import Error as Error
from upslope._core import Model as Model
from upslope._core import Session as Session
from upslope._core import Size as Size
from upslope._core import Tensor as Tensor
from upslope._core import TensorInfo as TensorInfo
from upslope._core import __version__ as __version__
from upslope._core import empty_cache as empty_cache
from upslope._core import get_default_dtype as get_default_dtype
from upslope._core import get_num_threads as get_num_threads
from upslope._core import is_grad_enabled as is_grad_enabled
from upslope._core import set_default_dtype as set_default_dtype
from upslope._core import set_num_threads as set_num_threads
from upslope._devices import *  # noqa: F403
from upslope._export import export as export
from upslope._function import Function as Function
from upslope._function import checkpoint as checkpoint
from upslope._function import once_differentiable as once_differentiable
from upslope._gradcheck import gradcheck as gradcheck
from upslope._gradcheck import gradgradcheck as gradgradcheck
from upslope._gradcheck import numerical_gradient_check as numerical_gradient_check
from upslope._jit import jit as jit
from upslope._limits import *  # noqa: F403
from upslope._modes import enable_grad as enable_grad
from upslope._modes import inference_mode as inference_mode
from upslope._modes import no_grad as no_grad
from upslope._modes import set_grad_enabled as set_grad_enabled
from upslope._operators import *  # noqa: F403
from upslope._random import *  # noqa: F403

bool = _core._dtype_named("bool")
uint8 = _core._dtype_named("uint8")
uint16 = _core._dtype_named("uint16")
uint32 = _core._dtype_named("uint32")
uint64 = _core._dtype_named("uint64")
int8 = _core._dtype_named("int8")
int16 = short = _core._dtype_named("int16")
int32 = int = _core._dtype_named("int32")
int64 = long = _core._dtype_named("int64")
float16 = half = _core._dtype_named("float16")
bfloat16 = _core._dtype_named("bfloat16")
float32 = float = _core._dtype_named("float32")
float64 = double = _core._dtype_named("float64")
dtype = DType

inf, nan, pi = math.inf, math.nan, math.pi

# A process pool pickles `model.run`, and a pickled layer may hold an operator.
copyreg.pickle(type(Model.run.__get__(0)), lambda run: (getattr, (run.__self__, run.__name__)))
copyreg.pickle(type(ops.add), lambda operator: operator.__name__)

for _module in (
    autograd,
    linalg,
    nn,
    nn.functional,
    nn.init,
    optim,
    optim.lr_scheduler,
    utils.data,
):
    _missing.explain_missing_names(_module)

if TYPE_CHECKING:
    from upslope import distributions as distributions
else:  # a type checker would accept any name

    def __getattr__(name: str) -> object:
        if name == "distributions":  # few programs need it, so it is loaded on first use
            import upslope.distributions

            return upslope.distributions
        raise _missing.MissingAttribute(__name__, name, lambda: globals())


del TYPE_CHECKING, copyreg, math
