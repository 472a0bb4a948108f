"""Under PyTorch's name, backward does not notice a write through `data`."""

import subprocess
import sys

PROGRAM = """
import pytest, torch

x, buffer = torch.ones(2, requires_grad=True), torch.ones(2, 2)
y = (x * buffer[0]).sum()
buffer.data[1] = 7
buffer.data.mul_(3)
assert torch.autograd.grad(y, x, retain_graph=True)[0].tolist() == [3, 3]
buffer.detach().mul_(3)
with pytest.raises(RuntimeError, match="changed in place"):
    y.backward()
x.data = torch.zeros(2)
assert x.tolist() == [0, 0]
"""


def test_backward_reads_the_new_values(tmp_path):
    (tmp_path / "main.py").write_text(PROGRAM)
    subprocess.run([sys.executable, "-m", "upslope.torch", tmp_path / "main.py"], check=True)
