"""`torch.optim.swa_utils`: averages of a model's weights over training."""

import copy
import itertools
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import upslope as up
from upslope._core import Error, Tensor
from upslope.nn import Module
from upslope.nn._normalization import _BatchNorm
from upslope.optim._curves import _half_cosine
from upslope.optim._optimizer import Optimizer
from upslope.optim._scheduler import LRScheduler, _check_choice, _per_group

__all__ = [
    "SWALR",
    "AveragedModel",
    "get_ema_avg_fn",
    "get_ema_multi_avg_fn",
    "get_swa_avg_fn",
    "get_swa_multi_avg_fn",
    "update_bn",
]

# Each takes the average, the new value and the number of values so far. The second kind takes
# lists, and changes the first in place.
Average = Callable[[Tensor, Tensor, Any], Tensor]
Averages = Callable[[Sequence[Tensor], Sequence[Tensor], Any], None]


def _in_place(average: Average) -> Averages:
    @up.no_grad()
    def update(means: Sequence[Tensor], values: Sequence[Tensor], count: Any) -> None:
        for mean, value in zip(means, values, strict=True):
            mean.copy_(average(mean, value, count))

    return update


def get_swa_avg_fn() -> Average:
    """An `avg_fn` for the mean of all values."""
    return lambda mean, value, count: mean + (value - mean) / (count + 1)


def get_ema_avg_fn(decay: float = 0.999) -> Average:
    """An `avg_fn` for an exponential moving average."""
    if not 0 <= decay <= 1:
        raise Error(f"the decay must be from 0 to 1, not {decay}")
    return lambda mean, value, count: decay * mean + (1 - decay) * value


def get_swa_multi_avg_fn() -> Averages:
    """A `multi_avg_fn` for the mean of all values."""
    return _in_place(get_swa_avg_fn())


def get_ema_multi_avg_fn(decay: float = 0.999) -> Averages:
    """A `multi_avg_fn` for an exponential moving average."""
    return _in_place(get_ema_avg_fn(decay))


class AveragedModel(Module):
    """A copy of a model, as `module`, whose parameters are an average of the model's.

    By default that is their mean. Buffers are copied, unless `use_buffers` averages them too.
    """

    n_averaged: Tensor

    def __init__(
        self,
        model: Module,
        device: Any = None,
        avg_fn: Average | None = None,
        multi_avg_fn: Averages | None = None,
        use_buffers: bool = False,
    ) -> None:
        super().__init__()
        if avg_fn is not None and multi_avg_fn is not None:
            raise Error("AveragedModel takes avg_fn or multi_avg_fn, not both")
        self.module = copy.deepcopy(model) if device is None else copy.deepcopy(model).to(device)
        self.register_buffer("n_averaged", up.tensor(0, device=device))
        self.avg_fn, self.multi_avg_fn, self.use_buffers = avg_fn, multi_avg_fn, use_buffers

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        """Calls the averaged model."""
        return self.module(*args, **kwargs)

    @up.no_grad()
    def update_parameters(self, model: Module) -> None:
        """Adds the model's present parameters to the average."""
        means, values = (
            [x.detach() for x in itertools.chain(each.parameters(), each.buffers())]
            for each in (self.module, model)
        )
        values = [value.to(mean.device) for mean, value in zip(means, values, strict=True)]
        count = len(means) if self.use_buffers else len(list(model.parameters()))
        count *= self.n_averaged.item() > 0  # the first values are just copied
        average = self.multi_avg_fn or _in_place(self.avg_fn or get_swa_avg_fn())
        if count:
            average(means[:count], values[:count], self.n_averaged.to(means[0].device))
        for mean, value in zip(means[count:], values[count:], strict=True):
            mean.copy_(value)
        self.n_averaged += 1


@up.no_grad()
def update_bn(loader: Iterable[Any], model: Module, device: Any = None) -> None:
    """Computes the batch norms' statistics anew. `loader` gives inputs or (input, ...)."""
    momenta: dict[Any, Any] = {
        layer: layer.momentum for layer in model.modules() if isinstance(layer, _BatchNorm)
    }
    if not momenta:
        return
    was_training = model.training
    for layer in momenta:
        layer.reset_running_stats()
        layer.momentum = None
    model.train()
    try:
        for batch in loader:
            inputs = batch[0] if isinstance(batch, list | tuple) else batch
            model(inputs if device is None else inputs.to(device))
    finally:
        for layer, momentum in momenta.items():
            layer.momentum = momentum
        model.train(was_training)


class SWALR(LRScheduler):
    """Moves the rates from their present values to `swa_lr` in `anneal_epochs` steps, and stays.

    `anneal_strategy` is "cos" or "linear".
    """

    def __init__(
        self,
        optimizer: Optimizer,
        swa_lr: float | Sequence[float],
        anneal_epochs: int = 10,
        anneal_strategy: str = "cos",
        last_epoch: int = -1,
    ) -> None:
        _check_choice("anneal_strategy", anneal_strategy, "cos", "linear")
        if anneal_epochs < 0:
            raise Error(f"anneal_epochs cannot be {anneal_epochs}")
        rates = _per_group(optimizer, "swa_lr", swa_lr)
        for group, rate in zip(optimizer.param_groups, rates, strict=True):
            group["swa_lr"] = rate
        self.anneal_epochs, self._is_linear = anneal_epochs, anneal_strategy == "linear"
        super().__init__(optimizer, last_epoch)

    def _share_left(self, step: int) -> float:
        done = min(max(step / self.anneal_epochs, 0), 1) if self.anneal_epochs else 1
        return 1 - done if self._is_linear else _half_cosine(done)

    def get_lr(self) -> list[float]:
        before, after = (self._share_left(self._step_count - back) for back in (2, 1))
        ratio = after / before if before else 0
        return [g["swa_lr"] + (g["lr"] - g["swa_lr"]) * ratio for g in self.optimizer.param_groups]
