"""Helpers for training. `upslope.utils.data` has datasets and loaders."""

from upslope.utils import data as data
