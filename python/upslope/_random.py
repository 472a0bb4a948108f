"""The state of the random numbers."""

from upslope._core import get_rng_state, manual_seed, set_rng_state

__all__ = ["get_rng_state", "manual_seed", "set_rng_state"]
