"""The default stream of random numbers, and `Generator` for others."""

from upslope._core import Generator, get_rng_state, manual_seed, set_rng_state

__all__ = ["Generator", "get_rng_state", "manual_seed", "set_rng_state"]
