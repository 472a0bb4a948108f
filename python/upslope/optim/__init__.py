"""Optimisers, with PyTorch's arguments and formulas.

```python
optimizer = up.optim.AdamW(model.parameters(), lr=1e-3)
for inputs, targets in loader:
    optimizer.zero_grad()
    loss_function(model(inputs), targets).backward()
    optimizer.step()
```
"""

from upslope.optim import lr_scheduler as lr_scheduler
from upslope.optim._optimizers import SGD as SGD
from upslope.optim._optimizers import Adam as Adam
from upslope.optim._optimizers import AdamW as AdamW
from upslope.optim._optimizers import Optimizer as Optimizer
