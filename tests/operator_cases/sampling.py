"""Random operators, with parameters that leave them no choice."""

import numpy as np

import upslope as up


def _is_max(x):
    return (x == x.amax(-1, keepdim=True)).to(x.dtype)


CASES = {
    "multinomial": (
        "2,3",
        lambda x: x.gather(1, up.cat([_is_max(x).multinomial(n)[:, :1] for n in (1, 2)], 1)),
        lambda x: np.repeat(x.max(1, keepdims=True), 2, 1),
    ),
    "normal": (
        "2,3",
        lambda x: x * up.normal(_is_max(x), 0),
        lambda x: x * (x == x.max(1, keepdims=True)),
    ),
    "exponential_": ("3", lambda x: x * (up.empty_like(x).exponential_() > 0), lambda x: x),
    "counts": (
        "3",
        lambda x: x * (up.poisson(0 * x) + up.binomial(0 * x + 3, 0 * x + 1)),
        lambda x: 3 * x,
    ),
    "integers": (
        "3",
        lambda x: x * up.randint_like(x, 2, 3) * up.empty_like(x).random_(4, 5),
        lambda x: 8 * x,
    ),
}
