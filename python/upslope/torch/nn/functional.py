"""`torch.nn.functional`."""

from upslope.nn.functional import *  # noqa: F403
from upslope.torch.nn._attention import multi_head_attention_forward as multi_head_attention_forward
from upslope.torch.nn._functions import *  # type: ignore[assignment]  # noqa: F403
from upslope.torch.nn._loss_functions import *  # noqa: F403

__all__ = [name for name in dir() if name[0].islower()]
