"""One line for each operator: how to call it, and what NumPy makes of the same."""

import numpy as np

from operator_cases import algebra, basic, indexing, layers, recurrent, sampling

# name: (the inputs' shapes, Upslope, NumPy). "+" asks for positive values. With no third entry, the
# same code runs on arrays.
CASES = {}
for family in (basic, algebra, indexing, layers, recurrent, sampling):
    assert not CASES.keys() & family.CASES.keys()
    CASES |= family.CASES
# An export refuses these.
NOT_EXPORTED = ["counts", "eigh", "integers", "pinv and lstsq", "svd"]


def inputs_of(name):
    """Rounded to float32, and spread out so that none lies on a corner or ties with another."""
    rng = np.random.default_rng(1)
    arrays = []
    for text in CASES[name][0].split():
        shape = [int(size) for size in text.strip("+_").split(",") if size]
        signs = 1 if text.startswith("+") else rng.choice([-1, 1], shape)
        arrays.append(np.array(signs * rng.uniform(0.3, 2, shape), np.float32).astype(float))
    return arrays
