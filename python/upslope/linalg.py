"""Norms, solves and factorizations of matrices."""

from upslope._linalg import *  # noqa: F403
