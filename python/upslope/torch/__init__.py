"""PyTorch's Python interface, running on Upslope.

```python
import upslope.torch as torch

model = torch.nn.Linear(4, 2)
model(torch.randn(8, 4)).sum().backward()
```

`python -m upslope.torch script.py` runs a program whose own `import torch` gets this package, and
`install` does the same from inside one. It has Upslope's own tensors, operators and layers, and the
names that exist only for compatibility. `__version__` is that of the PyTorch whose interface this
follows.
"""

# ruff: noqa: E402, F403
import sys as _sys

from upslope.torch import _switch, _version

# It finds the submodules below. It also serves a program that only puts this package into
# sys.modules as "torch".
_switch.FINDER.put_first()

# isort: split
from upslope import *

# These are Upslope's own, or mean something else in PyTorch. Submodules of ours replace its.
for _name, _value in list(globals().items()):
    _is_its_module = isinstance(_value, type(_sys)) and not _name.startswith("_")
    if _is_its_module or _name in ("Model", "Session", "TensorInfo", "export", "jit"):
        del globals()[_name]

from upslope.torch._absent_types import *
from upslope.torch._creators import *
from upslope.torch._foreach import *
from upslope.torch._formats import *
from upslope.torch._layer_aliases import *
from upslope.torch._math_aliases import *
from upslope.torch._settings import *
from upslope.torch._shape_aliases import *
from upslope.torch._statistics import *
from upslope.torch._switch import install as install
from upslope.torch._tapers import *
from upslope.torch._tensor import *
from upslope.torch._types import *
from upslope.torch._vmap import vmap as vmap
from upslope.torch.amp import GradScaler as GradScaler
from upslope.torch.amp import get_autocast_cpu_dtype as get_autocast_cpu_dtype
from upslope.torch.amp import get_autocast_dtype as get_autocast_dtype
from upslope.torch.amp import get_autocast_gpu_dtype as get_autocast_gpu_dtype
from upslope.torch.amp import is_autocast_cpu_enabled as is_autocast_cpu_enabled
from upslope.torch.amp import is_autocast_enabled as is_autocast_enabled
from upslope.torch.compiler import compile as compile  # type: ignore[assignment]
from upslope.torch.random import *
from upslope.torch.serialization import UntypedStorage as UntypedStorage
from upslope.torch.serialization import load as load  # type: ignore[assignment]
from upslope.torch.serialization import save as save  # type: ignore[assignment]

__version__ = _version.TorchVersion(_version.VERSION)

_switch.complete(_sys.modules[__name__])
# These add members to Upslope's classes. The other submodules are loaded on first use.
for _name in ("autograd", "nn", "optim", "overrides"):
    getattr(_sys.modules[__name__], _name)
