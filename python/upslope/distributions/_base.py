"""What all distributions share."""

from collections.abc import Sequence
from typing import Any

from upslope import _core
from upslope import _operators as ops
from upslope._core import Size, Tensor
from upslope._modes import no_grad
from upslope.distributions import constraints
from upslope.distributions.utils import InvalidValue, lazy_property

Shape = Sequence[int]
_SCALAR = Size(())


class Distribution:
    """The base of distributions. One object is a batch of them, with the shape `batch_shape`.

    A draw from one has the shape `event_shape`. A subclass defines `log_prob`, and either `sample`
    or, with `has_rsample`, `rsample`. With `validate_args`, which is on by default, each parameter
    must satisfy its entry of `arg_constraints`, and a value must lie in `support`.
    """

    has_rsample: Any = False
    has_enumerate_support: Any = False
    arg_constraints: Any = {}
    support: Any = constraints.dependent
    _validate_args = __debug__

    def __init__(
        self, batch_shape: Shape = (), event_shape: Shape = (), validate_args: bool | None = None
    ) -> None:
        self._batch_shape = batch_shape if type(batch_shape) is Size else Size(batch_shape)
        self._event_shape = Size(event_shape) if event_shape else _SCALAR
        if validate_args is not None:
            self._validate_args = validate_args
        if self._validate_args:
            for name, constraint in self.arg_constraints.items():
                if name in vars(self) or not isinstance(
                    getattr(type(self), name, None), lazy_property
                ):
                    self._require(name, getattr(self, name), constraint)

    @staticmethod
    def set_default_validate_args(value: bool) -> None:
        """Turns the checks on or off for distributions that are not given `validate_args`."""
        Distribution._validate_args = value

    @property
    def batch_shape(self) -> Any:
        """The shape of the batch of distributions."""
        return self._batch_shape

    @property
    def event_shape(self) -> Any:
        """The shape of one draw from one of them."""
        return self._event_shape

    @property
    def mean(self) -> Tensor:
        """The expected value."""
        raise self._lacks("mean")

    @property
    def mode(self) -> Tensor:
        """The most likely value."""
        raise self._lacks("mode")

    @property
    def variance(self) -> Tensor:
        """The variance of each element."""
        raise self._lacks("variance")

    @property
    def stddev(self) -> Tensor:
        """The standard deviation of each element."""
        return self.variance.sqrt()

    def sample(self, sample_shape: Shape = ()) -> Tensor:
        """Draws values of shape `sample_shape + batch_shape + event_shape`, with no gradient."""
        with no_grad():
            return self.rsample(sample_shape)

    def rsample(self, sample_shape: Shape = ()) -> Tensor:
        """As `sample`, but gradients flow from the draws to the parameters."""
        raise self._lacks("rsample")

    def log_prob(self, value: Tensor) -> Tensor:
        """The logarithm of the density or the mass at each value."""
        raise self._lacks("log_prob")

    def cdf(self, value: Tensor) -> Tensor:
        """The probability of a draw that is at most the value."""
        raise self._lacks("cdf")

    def icdf(self, value: Tensor) -> Tensor:
        """The quantile function, which is the inverse of `cdf`."""
        raise self._lacks("icdf")

    def entropy(self) -> Tensor:
        """The entropy of each distribution of the batch, in nats."""
        raise self._lacks("entropy")

    def enumerate_support(self, expand: bool = True) -> Tensor:
        """All possible values, along a new first axis. Without `expand`, batch axes have size 1."""
        raise self._lacks("enumerate_support")

    def expand(self, batch_shape: Shape, _instance: Any = None) -> Any:
        """The distribution broadcast to a larger batch, with no copy of its parameters.

        A subclass that has more to expand passes the new object as `_instance`.
        """
        raise self._lacks("expand")

    def __repr__(self) -> str:
        given = {name: vars(self)[name] for name in self.arg_constraints if name in vars(self)}
        fields = (
            f"{name}: {x.shape if isinstance(x, Tensor) and x.numel() != 1 else x}"
            for name, x in given.items()
        )
        return f"{type(self).__name__}({', '.join(fields)})"

    def _lacks(self, name: str) -> NotImplementedError:
        return NotImplementedError(f"{type(self).__name__} has no {name}")

    def _require(self, name: str, value: Any, constraint: Any) -> None:
        if not constraints.can_check(constraint):
            return
        value = value.detach() if isinstance(value, Tensor) else ops.as_tensor(value)
        fault = f"{type(self).__name__} got an invalid {name}"
        if not _core._all_hold(constraint.check(value), fault):
            raise InvalidValue(f"{fault}: it must satisfy {constraint!r}, but is\n{value}")

    # Other libraries' subclasses call these three by their names in PyTorch.

    def _extended_shape(self, sample_shape: Shape = ()) -> Any:
        return Size((*sample_shape, *self._batch_shape, *self._event_shape))

    def _get_checked_instance(self, cls: type, _instance: Any = None) -> Any:
        if _instance is None and type(self).__init__ is not cls.__init__:  # type: ignore[misc]
            raise self._lacks(f"expand, which it needs since its __init__ is not {cls.__name__}'s")
        return object.__new__(type(self)) if _instance is None else _instance

    def _validate_sample(self, value: Tensor) -> None:
        if not isinstance(value, Tensor):
            raise InvalidValue(f"the value must be a tensor, not {type(value).__name__}")
        shape, event = value.shape, self._event_shape
        if event or shape != self._batch_shape:
            sizes = zip(reversed(shape), reversed(self._extended_shape()), strict=False)
            if shape[len(shape) - len(event) :] != event or any(
                a != b and 1 not in (a, b) for a, b in sizes
            ):
                raise InvalidValue(
                    f"a value of shape {list(shape)} does not fit {type(self).__name__}'s batch "
                    f"shape {list(self._batch_shape)} and event shape {list(event)}"
                )
        self._require("value", value, self.support)

    def _checked(self, value: Tensor) -> Tensor:
        if self._validate_args:
            self._validate_sample(value)
        return value


class _Expandable(Distribution):
    """A distribution that is expanded by expanding each of its parameters."""

    def expand(self, batch_shape: Shape, _instance: Any = None) -> Any:
        new = object.__new__(type(self)) if _instance is None else _instance
        for name, value in vars(self).items():
            if name in self.arg_constraints and isinstance(value, Tensor):
                event = value.shape[value.ndim - self.arg_constraints[name].event_dim :]
                vars(new).setdefault(name, value.expand((*batch_shape, *event)))
            elif not isinstance(getattr(type(self), name, None), lazy_property):
                vars(new).setdefault(name, value)
        new._batch_shape = Size(batch_shape)
        return new
