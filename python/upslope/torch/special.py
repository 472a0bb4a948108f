"""`torch.special`."""

import math as _math

import upslope as _up
from upslope import (
    Tensor,
    digamma,
    erf,
    erfc,
    erfcx,
    erfinv,
    exp2,
    expm1,
    i0,
    i0e,
    i1,
    i1e,
    log1p,
    log_ndtr,
    log_softmax,
    logit,
    logsumexp,
    ndtr,
    ndtri,
    polygamma,
    round,
    sinc,
    softmax,
    xlog1py,
    xlogy,
)

__all__ = [
    "digamma", "entr", "erf", "erfc", "erfcx", "erfinv", "exp2", "expit", "expm1", "gammaln", "i0",
    "i0e", "i1", "i1e", "log1p", "log_ndtr", "log_softmax", "logit", "logsumexp", "multigammaln",
    "ndtr", "ndtri", "polygamma", "psi", "round", "sinc", "softmax", "xlog1py", "xlogy",
]  # fmt: skip

expit, gammaln, psi = _up.sigmoid, _up.lgamma, digamma


def entr(input: Tensor) -> Tensor:
    """`-x * log(x)` for each element x. It is 0 at 0, and -inf below."""
    return _up.where(input < 0, -_math.inf, -xlogy(input, input))


def multigammaln(input: Tensor, p: int) -> Tensor:
    """The logarithm of the multivariate gamma function of dimension `p`, at each element."""
    if p < 1:
        raise _up.Error(f"multigammaln: p must be at least 1, not {p}")
    terms = (input[..., None] - _up.arange(p, device=input.device).to(input.dtype) / 2).lgamma()
    return terms.sum(-1) + p * (p - 1) / 4 * _math.log(_math.pi)
