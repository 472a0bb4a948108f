"""Optimisers, with PyTorch's arguments and formulas."""

from upslope.optim import lr_scheduler as lr_scheduler
from upslope.optim._optimizers import SGD as SGD
from upslope.optim._optimizers import Adam as Adam
from upslope.optim._optimizers import AdamW as AdamW
from upslope.optim._optimizers import Optimizer as Optimizer
