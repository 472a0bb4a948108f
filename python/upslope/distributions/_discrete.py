"""Distributions of counts and of classes."""

import math
from typing import Any

from upslope import _functional
from upslope import _operators as ops
from upslope._core import Tensor
from upslope.distributions import constraints
from upslope.distributions._base import Shape, _Expandable
from upslope.distributions.utils import (
    InvalidValue,
    broadcast_all,
    lazy_property,
    logits_to_probs,
    make_like,
    probs_to_logits,
    times_log,
)


class _Chances(_Expandable):
    """Takes either `probs` or `logits`, and computes the other when it is first read."""

    _is_binary: bool

    def _choose(self, probs: Any, logits: Any) -> tuple[str, Any]:
        if (probs is None) == (logits is None):
            raise InvalidValue(f"{type(self).__name__} needs either probs or logits, and not both")
        return ("probs", probs) if logits is None else ("logits", logits)

    @lazy_property
    def probs(self) -> Tensor:
        """The probabilities."""
        return logits_to_probs(self.logits, self._is_binary)

    @lazy_property
    def logits(self) -> Tensor:
        """The logarithms of the classes' probabilities, or of the odds of a success."""
        return probs_to_logits(self.probs, self._is_binary)

    def _enumerated(self, values: Tensor, expand: bool) -> Tensor:
        column = values.reshape(-1, *[1] * len(self._batch_shape), *self._event_shape)
        return column.expand(self._extended_shape((-1,))) if expand else column


class _Trials(_Chances):
    """Counts something in trials that each succeed with the probability `probs`."""

    arg_constraints = {"probs": constraints.unit_interval, "logits": constraints.real}
    _is_binary = True

    def __init__(self, probs: Any, logits: Any, validate_args: bool | None, **others: Any) -> None:
        name, chances = self._choose(probs, logits)
        tensors = broadcast_all(chances, *others.values())
        vars(self).update(
            zip((name, *others), (x.to(tensors[0].dtype) for x in tensors), strict=True)
        )
        super().__init__(tensors[0].shape, validate_args=validate_args)

    def _log_chance(self, successes: Any, failures: Any) -> Tensor:
        """That of one sequence of trials."""
        log_sigmoid = _functional.logsigmoid
        return times_log(successes, log_sigmoid(self.logits)) + times_log(
            failures, log_sigmoid(-self.logits)
        )


class Bernoulli(_Trials):
    """Gives 1 with the probability `probs`, which is `sigmoid(logits)`, and otherwise 0."""

    support = constraints.boolean
    has_enumerate_support = True

    def __init__(
        self, probs: Any = None, logits: Any = None, validate_args: bool | None = None
    ) -> None:
        super().__init__(probs, logits, validate_args)

    @property
    def mean(self) -> Any:
        return self.probs

    @property
    def mode(self) -> Tensor:
        return ops.where(self.probs == 0.5, math.nan, self.probs.detach().round())

    @property
    def variance(self) -> Any:
        return self.probs * (1 - self.probs)

    def sample(self, sample_shape: Shape = ()) -> Tensor:
        return ops.bernoulli(self.probs.detach().expand(self._extended_shape(sample_shape)))

    def log_prob(self, value: Tensor) -> Tensor:
        value = self._checked(value).to(self.logits.dtype)
        return self._log_chance(value, 1 - value)

    def entropy(self) -> Tensor:
        return -self._log_chance(self.probs, 1 - self.probs)

    def enumerate_support(self, expand: bool = True) -> Tensor:
        return self._enumerated(make_like(ops.arange, 2, self.probs), expand)


class Binomial(_Trials):
    """The number of successes in `total_count` trials that are each a `Bernoulli`."""

    arg_constraints = {"total_count": constraints.nonnegative_integer, **_Trials.arg_constraints}
    has_enumerate_support = True
    total_count: Tensor

    def __init__(
        self,
        total_count: Any = 1,
        probs: Any = None,
        logits: Any = None,
        validate_args: bool | None = None,
    ) -> None:
        super().__init__(probs, logits, validate_args, total_count=total_count)

    @property
    def support(self) -> Any:
        """The whole numbers up to `total_count`."""
        return constraints.integer_interval(0, self.total_count)

    @property
    def mean(self) -> Tensor:
        return self.total_count.mul(self.probs)

    @property
    def mode(self) -> Tensor:
        return (self.total_count + 1).mul(self.probs).floor().minimum(self.total_count)

    @property
    def variance(self) -> Tensor:
        return self.mean.mul(1 - self.probs)

    def sample(self, sample_shape: Shape = ()) -> Tensor:
        return ops.binomial(self.total_count.expand(self._extended_shape(sample_shape)), self.probs)

    def log_prob(self, value: Tensor) -> Tensor:
        value = self._checked(value).to(self.total_count.dtype)
        failures = self.total_count - value
        orders = (self.total_count + 1).lgamma() - (value + 1).lgamma() - (failures + 1).lgamma()
        return orders + self._log_chance(value, failures)

    def entropy(self) -> Tensor:
        logs = self.log_prob(self.enumerate_support(expand=False))
        return -times_log(logs.exp(), logs).sum(0)

    def enumerate_support(self, expand: bool = True) -> Tensor:
        count = int(self.total_count.amax())
        if self.total_count.amin() != count:
            raise self._lacks("enumerate_support or entropy where its counts differ")
        return self._enumerated(make_like(ops.arange, count + 1, self.total_count), expand)


class Poisson(_Expandable):
    """The number of independent events, of which `rate` are expected."""

    arg_constraints = {"rate": constraints.nonnegative}
    support = constraints.nonnegative_integer

    def __init__(self, rate: Any, validate_args: bool | None = None) -> None:
        (self.rate,) = broadcast_all(rate)
        super().__init__(self.rate.shape, validate_args=validate_args)

    @property
    def mean(self) -> Tensor:
        return self.rate

    @property
    def mode(self) -> Tensor:
        return self.rate.floor()

    @property
    def variance(self) -> Tensor:
        return self.rate

    def sample(self, sample_shape: Shape = ()) -> Tensor:
        return ops.poisson(self.rate.expand(self._extended_shape(sample_shape)))

    def log_prob(self, value: Tensor) -> Tensor:
        value = ops.as_tensor(self._checked(value), dtype=self.rate.dtype)
        return value.xlogy(self.rate) - self.rate - (value + 1).lgamma()


class _Classes(_Chances):
    """Chooses among the classes along the last axis of `probs` or `logits`, which it normalises."""

    arg_constraints = {"probs": constraints.simplex, "logits": constraints.real_vector}
    _is_binary = False
    _gives_vectors = True

    def __init__(
        self, probs: Any = None, logits: Any = None, validate_args: bool | None = None
    ) -> None:
        name, chances = self._choose(probs, logits)
        shape = chances.shape
        if not shape:
            raise InvalidValue(f"{type(self).__name__} needs {name} with an axis for the classes")
        vars(self)[name] = probs / probs.sum(-1, True) if logits is None else logits.log_softmax(-1)
        self._num_events = shape[-1]
        super().__init__(shape[:-1], shape[-1:] if self._gives_vectors else (), validate_args)

    def _draw_classes(self, sample_shape: Shape) -> Tensor:
        probs: Tensor = self.probs
        if not sample_shape and probs.ndim <= 2:
            return probs.multinomial(1).squeeze(-1)
        rows = probs.reshape(-1, self._num_events).multinomial(math.prod(sample_shape), True)
        return rows.t().reshape((*sample_shape, *self._batch_shape)).contiguous()

    def entropy(self) -> Tensor:
        return -times_log(self.probs, self.logits).sum(-1)


class Categorical(_Classes):
    """Gives the int64 index of a class. `probs` or `logits` has the classes along its last axis.

    They need not be normalised.
    """

    has_enumerate_support = True
    _gives_vectors = False

    @property
    def support(self) -> Any:
        """The indices of the classes."""
        return constraints.integer_interval(0, self._num_events - 1)

    @property
    def mean(self) -> Tensor:
        """NaN, since classes have no order."""
        return ops.full_like(self.probs[..., 0], math.nan)

    variance = mean

    @property
    def mode(self) -> Any:
        return self.probs.argmax(-1)

    def sample(self, sample_shape: Shape = ()) -> Tensor:
        return self._draw_classes(sample_shape)

    def log_prob(self, value: Tensor) -> Tensor:
        index, logits = self._checked(value).long().unsqueeze(-1), self.logits
        if value.shape != self._batch_shape:
            index, logits = broadcast_all(index, logits)
            index = index.narrow(-1, 0, 1)
        return ops.gather(logits, -1, index).squeeze(-1)

    def enumerate_support(self, expand: bool = True) -> Tensor:
        return self._enumerated(ops.arange(self._num_events, device=self.probs.device), expand)


class OneHotCategorical(_Classes):
    """A `Categorical` that gives a vector with 1 for its class, and 0 for the others."""

    support = constraints.one_hot
    has_enumerate_support = True

    @property
    def mean(self) -> Any:
        return self.probs

    @property
    def mode(self) -> Tensor:
        return self._one_hot(self.probs.argmax(-1))

    @property
    def variance(self) -> Any:
        return self.probs * (1 - self.probs)

    def sample(self, sample_shape: Shape = ()) -> Tensor:
        return self._one_hot(self._draw_classes(sample_shape))

    def log_prob(self, value: Tensor) -> Tensor:
        is_chosen = self._one_hot(self._checked(value).argmax(-1)) != 0
        return ops.where(is_chosen, self.logits, 0).sum(-1)

    def enumerate_support(self, expand: bool = True) -> Tensor:
        return self._enumerated(make_like(ops.eye, self._num_events, self.probs), expand)

    def _one_hot(self, classes: Tensor) -> Tensor:
        return _functional.one_hot(classes, self._num_events).to(self.probs.dtype)


class _Counts(constraints.Constraint):
    """Vectors of counts whose sum is at most a bound."""

    is_discrete = True
    event_dim = 1

    def __init__(self, upper_bound: int) -> None:
        self.upper_bound = upper_bound

    def check(self, value: Tensor) -> Tensor:
        return (value >= 0).all(-1) & (value.sum(-1) <= self.upper_bound)


class Multinomial(_Classes):
    """How often each class comes in `total_count` draws from a `Categorical`."""

    def __init__(
        self,
        total_count: int = 1,
        probs: Any = None,
        logits: Any = None,
        validate_args: bool | None = None,
    ) -> None:
        if not isinstance(total_count, int):
            raise NotImplementedError(
                "Multinomial needs one int as the total_count of its whole batch"
            )
        self.total_count = total_count
        super().__init__(probs, logits, validate_args)

    @property
    def support(self) -> Any:
        """Counts that add up to at most `total_count`."""
        return _Counts(self.total_count)

    @property
    def mean(self) -> Any:
        return self.total_count * self.probs

    @property
    def variance(self) -> Any:
        return self.mean * (1 - self.probs)

    def sample(self, sample_shape: Shape = ()) -> Tensor:
        classes = self._draw_classes((self.total_count, *sample_shape)).movedim(0, -1)
        counts = classes.new_zeros(self._extended_shape(sample_shape))
        return counts.scatter_add(-1, classes, ops.ones_like(classes)).to(self.probs.dtype)

    def log_prob(self, value: Tensor) -> Tensor:
        value = self._checked(value).to(self.logits.dtype)
        orders = (value.sum(-1) + 1).lgamma() - (value + 1).lgamma().sum(-1)
        return orders + times_log(value, self.logits).sum(-1)

    def entropy(self) -> Tensor:
        marginals = Binomial(self.total_count, self.probs, validate_args=False)
        counts = marginals.enumerate_support(expand=False)
        log_factorials = (marginals.log_prob(counts).exp() * (counts + 1).lgamma()).sum((0, -1))
        return (
            self.total_count * super().entropy()
            - math.lgamma(self.total_count + 1)
            + log_factorials
        )
