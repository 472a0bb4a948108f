"""ResNet-50 in upslope.nn. It loads the pretrained microsoft/resnet-50, and exports it as ONNX.

Usage: python resnet50.py FOLDER
"""

import shutil
import sys
from pathlib import Path
from typing import Any

from huggingface_hub import hf_hub_download

import upslope as up
from upslope import nn

REPOSITORY = "microsoft/resnet-50"


def named(**modules: nn.Module) -> nn.Sequential:
    """The names here and below are those of the repository's weights."""
    return nn.Sequential(modules)


def conv(inputs: int, outputs: int, size: int, stride: int = 1, relu: bool = True) -> nn.Module:
    return named(
        convolution=nn.Conv2d(inputs, outputs, size, stride, size // 2, bias=False),
        normalization=nn.BatchNorm2d(outputs),
        activation=nn.ReLU() if relu else nn.Identity(),
    )


class Bottleneck(nn.Module):
    def __init__(self, inputs: int, outputs: int, stride: int = 1) -> None:
        super().__init__()
        width = outputs // 4
        self.shortcut = (
            nn.Identity() if inputs == outputs else conv(inputs, outputs, 1, stride, False)
        )
        self.layer = nn.Sequential(
            conv(inputs, width, 1), conv(width, width, 3, stride), conv(width, outputs, 1, 1, False)
        )

    def forward(self, x: up.Tensor) -> Any:
        return (self.layer(x) + self.shortcut(x)).relu()


def stage(inputs: int, outputs: int, stride: int, depth: int) -> nn.Module:
    later = (Bottleneck(outputs, outputs) for _ in range(depth - 1))
    return named(layers=nn.Sequential(Bottleneck(inputs, outputs, stride), *later))


def resnet50() -> nn.Module:
    stages = nn.Sequential(
        stage(64, 256, 1, 3), stage(256, 512, 2, 4), stage(512, 1024, 2, 6), stage(1024, 2048, 2, 3)
    )
    trunk = named(
        embedder=named(embedder=conv(3, 64, 7, 2), pooler=nn.MaxPool2d(3, 2, 1)),
        encoder=named(stages=stages),
        pooler=nn.AdaptiveAvgPool2d(1),
    )
    return named(resnet=trunk, classifier=nn.Sequential(nn.Flatten(), nn.Linear(2048, 1000)))


def main(folder: Path) -> None:
    try:
        weights = hf_hub_download(REPOSITORY, "model.safetensors")
        config = hf_hub_download(REPOSITORY, "config.json")
    except OSError as error:
        sys.exit(f"cannot download {REPOSITORY} from huggingface.co: {error}")
    model = resnet50()
    model.load_state_dict(up.load(weights))
    folder.mkdir(parents=True, exist_ok=True)
    shutil.copyfile(config, folder / "config.json")
    axes = {"input": {0: "batch", 2: "height", 3: "width"}}
    up.export(model, up.randn(1, 3, 224, 224), folder / "resnet50.onnx", dynamic_axes=axes)


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    main(Path(sys.argv[1]))
