"""`torch.utils.flop_counter`. Lightning makes a counter for each model, but seldom starts it."""

from typing import Any, NoReturn

from upslope._core import Error
from upslope.torch._inert import ignored

__all__ = ["FlopCounterMode"]


class FlopCounterMode:
    """A counter that cannot be started, and so has counted nothing."""

    __init__ = __exit__ = ignored

    def __enter__(self) -> NoReturn:
        raise Error(
            "Upslope cannot count FLOPs; for Lightning, pass enable_model_summary=False to Trainer"
        )

    def get_total_flops(self) -> int:
        """0."""
        return 0

    def get_flop_counts(self) -> dict[str, Any]:
        """An empty table."""
        return {}
