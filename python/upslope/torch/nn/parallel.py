"""`torch.nn.parallel`. A process uses one device; several train together over MPI."""

from collections.abc import Sequence
from typing import Any

import upslope
from upslope import distributed
from upslope._core import Error, Tensor
from upslope.nn import Module
from upslope.torch.utils._pytree import tree_map_only

__all__ = ["DataParallel", "DistributedDataParallel", "data_parallel"]


def _only_device(device_ids: Sequence[Any] | None) -> Any:
    if device_ids and len(device_ids) > 1:
        raise Error(
            "Upslope does not split a batch over the devices of one process; start a process for "
            "each with mpirun, and use DistributedDataParallel"
        )
    return _named(device_ids[0]) if device_ids else None


def _named(device: Any) -> Any:
    return None if device is None else upslope.device(device)


def _moved(value: Any, device: Any) -> Any:
    return value if device is None else tree_map_only(Tensor, lambda x: x.to(device), value)


class DataParallel(Module):
    """Runs `module` on the whole batch, on the one device that holds its parameters."""

    def __init__(
        self,
        module: Module,
        device_ids: Sequence[Any] | None = None,
        output_device: Any = None,
        dim: int = 0,
    ) -> None:
        super().__init__()
        from upslope.torch import cuda  # here, since it looks for GPUs

        self.module, self.dim = module, dim
        self.device_ids = list(device_ids or [0]) if cuda.is_available() else []
        self.output_device = _named(output_device) if self.device_ids else None
        if device := _only_device(self.device_ids):
            module.to(device)

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        args, kwargs = _moved((args, kwargs), _only_device(self.device_ids))
        return _moved(self.module(*args, **kwargs), self.output_device)


def data_parallel(
    module: Module,
    inputs: Any,
    device_ids: Sequence[Any] | None = None,
    output_device: Any = None,
    dim: int = 0,
    module_kwargs: dict[str, Any] | None = None,
) -> Any:
    """Calls `module` once through `DataParallel`."""
    arguments = inputs if isinstance(inputs, tuple) else (inputs,)
    return DataParallel(module, device_ids, output_device, dim)(*arguments, **(module_kwargs or {}))


class DistributedDataParallel(distributed.DistributedDataParallel):
    """Upslope's wrapper with PyTorch's arguments.

    It moves the inputs to `device_ids[0]`. With `broadcast_buffers`, each call that follows a
    training step first copies rank 0's buffers. The last two arguments only tune PyTorch.
    """

    def __init__(
        self,
        module: Module,
        device_ids: Sequence[Any] | None = None,
        output_device: Any = None,
        dim: int = 0,
        broadcast_buffers: bool = True,
        *,
        process_group: Any = None,
        bucket_cap_mb: float | None = None,
        find_unused_parameters: bool = False,
        gradient_as_bucket_view: bool = False,
        static_graph: bool = False,
    ) -> None:
        from upslope.torch.distributed import _joined

        self.process_group = _joined(process_group)
        self.device_ids, self.broadcast_buffers = device_ids, broadcast_buffers
        self._input_device, self._follows_a_step = _only_device(device_ids), False
        super().__init__(module, bucket_cap_mb=bucket_cap_mb or 4)

    @property
    def require_backward_grad_sync(self) -> bool:
        """Whether backward averages the gradients. It is False inside `no_sync`."""
        return self._synchronizes

    @require_backward_grad_sync.setter
    def require_backward_grad_sync(self, value: bool) -> None:
        self._synchronizes = value

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        if self.broadcast_buffers and self._follows_a_step:
            for buffer in self.module.buffers():
                distributed.broadcast(first := buffer.detach().clone())
                if not first.equal(buffer):  # a write would spoil a buffer that backward needs
                    buffer.detach().copy_(first)
        self._follows_a_step = self._synchronizes and upslope.is_grad_enabled()
        args, kwargs = _moved((args, kwargs), self._input_device)
        return super().forward(*args, **kwargs)
