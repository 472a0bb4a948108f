"""The normal distribution of vectors."""

from upslope import _linalg
from upslope import _operators as ops
from upslope._core import Tensor
from upslope.distributions import constraints
from upslope.distributions._base import Shape, _Expandable
from upslope.distributions._location_scale import LOG_SQRT_TWO_PI
from upslope.distributions.utils import InvalidValue, broadcast_shapes, lazy_property, make_like


def _inverse_of_lower(lower: Tensor) -> Tensor:
    return _linalg.solve_triangular(lower, make_like(ops.eye, lower.shape[-1], lower), upper=False)


class MultivariateNormal(_Expandable):
    """The Gaussian distribution of vectors with the mean `loc`.

    It takes one of the covariance matrix, its inverse, and its lower Cholesky factor `scale_tril`.
    """

    arg_constraints = {
        "loc": constraints.real_vector,
        "covariance_matrix": constraints.positive_definite,
        "precision_matrix": constraints.positive_definite,
        "scale_tril": constraints.lower_cholesky,
    }
    support = constraints.real_vector
    has_rsample = True

    def __init__(
        self,
        loc: Tensor,
        covariance_matrix: Tensor | None = None,
        precision_matrix: Tensor | None = None,
        scale_tril: Tensor | None = None,
        validate_args: bool | None = None,
    ) -> None:
        matrices = {
            "covariance_matrix": covariance_matrix,
            "precision_matrix": precision_matrix,
            "scale_tril": scale_tril,
        }
        given = [(name, matrix) for name, matrix in matrices.items() if matrix is not None]
        if len(given) != 1:
            raise InvalidValue(f"MultivariateNormal needs just one of {', '.join(matrices)}")
        name, matrix = given[0]
        if loc.ndim == 0 or matrix.shape[-2:] != (loc.shape[-1],) * 2:
            raise InvalidValue(f"loc {list(loc.shape)} does not fit {name} {list(matrix.shape)}")
        batch_shape = broadcast_shapes(loc.shape[:-1], matrix.shape[:-2])
        # The matrix is checked and factored before it is broadcast, so that this is done once.
        self.loc, vars(self)[name] = loc.expand(*batch_shape, -1), matrix
        super().__init__(batch_shape, loc.shape[-1:], validate_args)
        vars(self)[name] = self._batched(matrix)
        if precision_matrix is not None:  # reversing the order makes its factor an upper one
            matrix = _inverse_of_lower(_linalg.cholesky(matrix.flip(-2, -1)).flip(-2, -1).mT)
        elif covariance_matrix is not None:
            matrix = _linalg.cholesky(matrix)
        self._unbroadcasted_scale_tril = matrix

    @lazy_property
    def scale_tril(self) -> Tensor:
        """The lower Cholesky factor of the covariance matrix."""
        return self._batched(self._unbroadcasted_scale_tril)

    @lazy_property
    def covariance_matrix(self) -> Tensor:
        """The covariance of each pair of elements."""
        return self._batched(self._unbroadcasted_scale_tril @ self._unbroadcasted_scale_tril.mT)

    @lazy_property
    def precision_matrix(self) -> Tensor:
        """The inverse of the covariance matrix."""
        inverse = _inverse_of_lower(self._unbroadcasted_scale_tril)
        return self._batched(inverse.mT @ inverse)

    @property
    def mean(self) -> Tensor:
        return self.loc

    @property
    def mode(self) -> Tensor:
        return self.loc

    @property
    def variance(self) -> Tensor:
        return self._unbroadcasted_scale_tril.square().sum(-1).expand(self.loc.shape)

    def rsample(self, sample_shape: Shape = ()) -> Tensor:
        noise = make_like(ops.randn, self._extended_shape(sample_shape), self.loc)
        return self.loc + (noise.unsqueeze(-2) @ self._unbroadcasted_scale_tril.mT).squeeze(-2)

    def log_prob(self, value: Tensor) -> Tensor:
        return self._squared_distance(self._checked(value)) / -2 - self._log_normalizer()

    def entropy(self) -> Tensor:
        return (self._log_normalizer() + self.loc.shape[-1] / 2).expand(self._batch_shape)

    def _batched(self, matrix: Tensor) -> Tensor:
        return matrix.expand(*self._batch_shape, -1, -1)

    def _log_normalizer(self) -> Tensor:
        return (self._unbroadcasted_scale_tril.diagonal(0, -2, -1).log() + LOG_SQRT_TWO_PI).sum(-1)

    def _squared_distance(self, value: Tensor) -> Tensor:
        """Mahalanobis's. The axes that the factor lacks become the columns of one solve."""
        lower, offsets = self._unbroadcasted_scale_tril, value - self.loc
        columns = offsets.unsqueeze(0).flatten(0, -lower.ndim).movedim(0, -1)
        whitened = _linalg.solve_triangular(lower, columns, upper=False)
        return whitened.square().sum(-2).movedim(-1, 0).reshape(offsets.shape[:-1])
