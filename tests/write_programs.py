"""Random programs of views and writes in place, which NumPy and Upslope can both run."""

import numpy as np

import upslope as up


def random_view(rng, x):
    """Each step means the same to an array and to a tensor, but for the names."""
    is_array, choice = isinstance(x, np.ndarray), rng.integers(6)
    if choice == 0 and x.ndim > 1:
        return x.swapaxes(0, -1)
    if choice == 1 and x.ndim > 1:
        return x[int(rng.integers(len(x)))]
    if choice == 2 and x.ndim < 4:
        return np.broadcast_to(x, (2, *x.shape)) if is_array else x.expand(2, *x.shape)
    if choice == 3:
        return x[..., int(rng.integers(x.shape[-1])) :: int(rng.choice([1, 2, -1]))]
    if choice == 4 and x.ndim < 4:
        return x[:, None]
    return x[:]


def run_program(seed, *inputs):
    rng = np.random.default_rng(seed)
    library = np if isinstance(inputs[0], np.ndarray) else up
    pool = [x * 1 for x in inputs] + [library.ones_like(inputs[0])]
    writable = [True] * len(pool)
    for _ in range(14):
        first, second = rng.integers(len(pool), size=2)
        x, action = pool[first], rng.integers(8)
        other = (
            pool[second]
            if x.shape[-pool[second].ndim :] == pool[second].shape
            else pool[second].mean()
        )
        if action < 3:
            pool.append(random_view(rng, x))
            writable.append(writable[first] and np.prod(pool[-1].shape) <= np.prod(x.shape))
        elif action == 3:
            pool.append(library.sin(x + other))
            writable.append(True)
        elif not writable[first]:
            continue
        elif action == 4:
            x += other
        elif action == 5:
            x *= library.cos(other * 1)
        elif action == 6:
            x[...] = other
        else:
            x[[0, -1]] = 0.5 * x[[-1, 0]]
    return sum((x * x * (index + 1)).sum() for index, x in enumerate(pool))
