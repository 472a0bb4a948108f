"""Optimisers, with PyTorch's arguments and formulas.

```python
optimizer = up.optim.AdamW(model.parameters(), lr=1e-3)
for inputs, targets in loader:
    optimizer.zero_grad()
    loss_function(model(inputs), targets).backward()
    optimizer.step()
```
"""

from upslope.optim import lr_scheduler
from upslope.optim._adam import Adam, Adamax, AdamW, NAdam, RAdam
from upslope.optim._lbfgs import LBFGS
from upslope.optim._optimizer import Optimizer
from upslope.optim._optimizers import SGD, Adadelta, Adagrad, RMSprop

__all__ = [
    "LBFGS",
    "SGD",
    "Adadelta",
    "Adagrad",
    "Adam",
    "AdamW",
    "Adamax",
    "NAdam",
    "Optimizer",
    "RAdam",
    "RMSprop",
    "lr_scheduler",
]
