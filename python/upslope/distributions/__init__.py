"""Probability distributions over tensors: draws, densities and moments, with gradients.

```python
policy = up.distributions.Categorical(logits=up.zeros(4, 3))
actions = policy.sample()
loss = -policy.log_prob(actions).mean()
```
"""

from upslope.distributions import constraints, transforms, utils
from upslope.distributions._base import Distribution
from upslope.distributions._composite import (
    Independent,
    LogNormal,
    MixtureSameFamily,
    TransformedDistribution,
)
from upslope.distributions._discrete import (
    Bernoulli,
    Binomial,
    Categorical,
    Multinomial,
    OneHotCategorical,
    Poisson,
)
from upslope.distributions._gamma import Beta, Dirichlet, Exponential, Gamma
from upslope.distributions._kl import kl_divergence, register_kl
from upslope.distributions._location_scale import Cauchy, Gumbel, Laplace, Normal, StudentT, Uniform
from upslope.distributions._multivariate_normal import MultivariateNormal
from upslope.distributions.transforms import (
    AffineTransform,
    ComposeTransform,
    ExpTransform,
    SigmoidTransform,
    SoftplusTransform,
    TanhTransform,
    Transform,
)

__all__ = [
    "AffineTransform",
    "Bernoulli",
    "Beta",
    "Binomial",
    "Categorical",
    "Cauchy",
    "ComposeTransform",
    "Dirichlet",
    "Distribution",
    "ExpTransform",
    "Exponential",
    "Gamma",
    "Gumbel",
    "Independent",
    "Laplace",
    "LogNormal",
    "MixtureSameFamily",
    "Multinomial",
    "MultivariateNormal",
    "Normal",
    "OneHotCategorical",
    "Poisson",
    "SigmoidTransform",
    "SoftplusTransform",
    "StudentT",
    "TanhTransform",
    "Transform",
    "TransformedDistribution",
    "Uniform",
    "constraints",
    "kl_divergence",
    "register_kl",
    "transforms",
    "utils",
]
