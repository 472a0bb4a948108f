import subprocess
import sys

import pytest

import upslope as up
from support import assert_close

START = """
import sys
import upslope as up
from upslope import distributed as dist, nn
rank, size = dist.get_rank(), dist.get_world_size()
"""

TRAINING = """
class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(nn.Conv2d(1, 4, 3), nn.ReLU(), nn.Flatten(), nn.Linear(36, 3))
        self.unused = nn.Linear(1, 1)

    def forward(self, x):
        return self.layers(x)

up.manual_seed(rank)
net = Net()
model = dist.DistributedDataParallel(net, bucket_cap_mb=1e-4) if size > 1 else net
optimizer = up.optim.AdamW(model.parameters(), 0.01, weight_decay=1)
up.manual_seed(5)
for step in range(10):
    x, y = up.randn(8, 1, 5, 5).chunk(size)[rank], up.randint(3, (8,)).chunk(size)[rank]
    optimizer.zero_grad()
    if size > 1:
        with model.no_sync():
            model(x).square().mean().backward()
    else:
        model(x).square().mean().backward()
    nn.functional.cross_entropy(model(x), y).backward()
    optimizer.step()
up.save(net.state_dict(), f"{size}-{rank}")
"""


@pytest.fixture
def mpirun(tmp_path):
    def mpirun(code, ranks=2):
        command = ["mpirun", "--allow-run-as-root", "--oversubscribe", "-n", str(ranks)]
        command += [sys.executable, "-c", START + code]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=60)

    return mpirun


def test_two_ranks_end_with_the_weights_of_one(mpirun, tmp_path):
    for ranks in (1, 2):
        result = mpirun(TRAINING, ranks)
        assert result.returncode == 0, result.stderr
    alone, first, second = (up.load(tmp_path / name) for name in ("1-0", "2-0", "2-1"))
    for name, expected in alone.items():
        assert up.equal(first[name], second[name])
        assert_close(first[name].numpy(), expected.numpy(), 1e-5)


def test_collectives(mpirun):
    code = """
x = up.full((2, 3), rank + 1).half().T
dist.all_reduce(x, dist.ReduceOp.AVG)
assert (x == 2).all()
y, parts = up.tensor(rank), [up.tensor(0) for _ in range(size)]
dist.all_gather(parts, y)
dist.broadcast(y, 2)
assert (y.item(), [part.item() for part in parts]) == (2, [0, 1, 2])
assert list(up.utils.data.DistributedSampler(range(5), shuffle=False)) == [rank, (rank + 3) % 5]
"""
    result = mpirun(code, 3)
    assert result.returncode == 0, result.stderr


@pytest.mark.parametrize(
    ("failure", "message"),
    [
        ("1 / 0", "ZeroDivisionError"),
        ("sys.exit(3)", "rank 1 has ended"),
        ("sys.exit(0)", "rank 1 has ended"),
        ("import os; os.kill(os.getpid(), 9)", "signal 9"),
        ("dist.all_reduce(up.ones(3))", "another rank calls something else"),
    ],
)
def test_a_failing_rank_ends_the_job(mpirun, failure, message):
    result = mpirun(f"if rank == 1: {failure}\ndist.all_reduce(up.ones(2))")
    assert result.returncode != 0
    assert message in result.stdout + result.stderr
