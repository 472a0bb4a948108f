"""Layers, losses and containers, with PyTorch's names, parameter names and weight layouts.

Each is a `Module`. Most hold the parameters and settings for a function in `nn.functional`, which
describes the computation. Where a layer takes `device` and `dtype`, they are those of its
parameters.
"""

from upslope.nn import functional as functional
from upslope.nn import init as init
from upslope.nn import utils as utils
from upslope.nn._activations import *  # noqa: F403
from upslope.nn._attention import *  # noqa: F403
from upslope.nn._containers import *  # noqa: F403
from upslope.nn._convolutions import *  # noqa: F403
from upslope.nn._embeddings import *  # noqa: F403
from upslope.nn._images import *  # noqa: F403
from upslope.nn._layers import *  # noqa: F403
from upslope.nn._losses import *  # noqa: F403
from upslope.nn._module import *  # noqa: F403
from upslope.nn._normalization import *  # noqa: F403
from upslope.nn._recurrent import *  # noqa: F403
from upslope.nn._transformer import *  # noqa: F403
from upslope.nn._windows import *  # noqa: F403
from upslope.utils.data import DataLoader as DataLoader
