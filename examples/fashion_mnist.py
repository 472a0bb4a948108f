"""Trains a small CNN with a custom Function, exports it in fp32 and INT8, and runs it in `acl`.

Usage: python fashion_mnist.py FOLDER. The data is Debian's dataset-fashion-mnist.
"""

import gzip
import sys
from pathlib import Path
from typing import Any

import numpy as np
from tqdm import tqdm

import acl
import upslope as up
from acl_model import AclModel, check
from upslope import nn
from upslope.utils.data import DataLoader, TensorDataset

DATA = Path("/usr/share/datasets/fashion-mnist")
EPOCHS, BATCH, TEST_BATCH = 3, 128, 100


class Swish(up.Function):
    """x sigmoid(x). It keeps only its input for backward."""

    @staticmethod
    def forward(ctx: up.Context, x: up.Tensor) -> up.Tensor:
        ctx.save_for_backward(x)
        return x.sigmoid().mul_(x)

    @staticmethod
    def backward(ctx: up.Context, gradient: up.Tensor) -> Any:
        (x,) = ctx.saved_tensors
        gate = x.sigmoid()
        return gradient * gate * (1 + x * (1 - gate))


class Classifier(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.features = nn.Sequential()
        for inputs, outputs, pools in ((1, 32, True), (32, 64, True), (64, 64, False)):
            self.features.append(nn.Conv2d(inputs, outputs, 3, padding=1, bias=False))
            self.features.extend([nn.BatchNorm2d(outputs), nn.ReLU()] + [nn.MaxPool2d(2)] * pools)
        self.hidden = nn.Linear(64 * 7 * 7, 128)
        self.scores = nn.Sequential(nn.Dropout(0.2), nn.Linear(128, 10))

    def forward(self, images: up.Tensor) -> Any:
        return self.scores(Swish.apply(self.hidden(self.features(images).flatten(1))))


def read(part: str) -> tuple[Any, Any]:
    """The images and labels of "train" or "t10k"."""
    if not DATA.is_dir():
        sys.exit(f"{DATA} is missing; run `apt install dataset-fashion-mnist`")
    images, labels = (
        np.frombuffer(gzip.decompress((DATA / name).read_bytes()), np.uint8, offset=header)
        for name, header in (
            (f"{part}-images-idx3-ubyte.gz", 16),
            (f"{part}-labels-idx1-ubyte.gz", 8),
        )
    )
    return images.reshape(-1, 1, 28, 28) / np.float32(255), labels.astype(np.int64)


def train(model: nn.Module) -> None:
    loader = DataLoader(TensorDataset(*read("train")), BATCH, shuffle=True, drop_last=True)
    optimizer = up.optim.AdamW(model.parameters(), lr=3e-3)
    schedule = up.optim.lr_scheduler.WarmupCosineLR(optimizer, 100, EPOCHS * len(loader))

    @up.jit
    def step(images: up.Tensor, labels: up.Tensor) -> up.Tensor:
        optimizer.zero_grad()
        loss = nn.functional.cross_entropy(model(images), labels)
        loss.backward()
        optimizer.step()
        return loss

    for epoch in range(EPOCHS):
        for images, labels in (
            progress := tqdm(loader, f"epoch {epoch + 1}/{EPOCHS}", disable=None)
        ):
            loss = step(images, labels)
            schedule.step()
            progress.set_postfix(loss=f"{loss:.3f}", refresh=False)


def main(folder: Path) -> None:
    up.manual_seed(0)
    model = Classifier()
    train(model)
    images, labels = read("t10k")
    batches = np.split(images, len(images) // TEST_BATCH)
    with up.no_grad():
        predictions = up.cat([model.eval()(up.tensor(x)) for x in batches]).argmax(1).numpy()
    print(f"test accuracy: {np.mean(predictions == labels):.2%}")

    folder.mkdir(parents=True, exist_ok=True)
    up.save(model.state_dict(), folder / "fashion.safetensors")
    up.export(model, batches[0], folder / "fashion.om")
    up.export(model, batches[0], folder / "fashion.onnx", dynamic_axes={"images": {0: "batch"}})
    samples = DataLoader(TensorDataset(*(part[:500] for part in read("train"))), BATCH)
    up.export(model, batches[0], folder / "fashion-int8.om", precision="int8", calibration=samples)
    quantized = up.Model(folder / "fashion-int8.om")
    classes = np.concatenate([quantized.run({"images": x})[0].argmax(1) for x in batches])
    print(f"test accuracy in INT8: {np.mean(classes == labels):.2%}")

    check(acl.init())
    check(acl.rt.set_device(0))
    deployed = AclModel(str(folder / "fashion.om"))
    classes = np.concatenate([deployed.run(x).reshape(-1, 10).argmax(1) for x in batches])
    print(
        f"through acl, {np.sum(classes == predictions)} of {len(classes)} predictions are the same"
    )
    deployed.close()
    check(acl.rt.reset_device(0))
    check(acl.finalize())


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    main(Path(sys.argv[1]))
