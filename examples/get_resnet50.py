"""Downloads the pretrained microsoft/resnet-50, and writes it as ONNX with its labels.

Usage: python get_resnet50.py FOLDER
"""

import re
import shutil
import sys
from pathlib import Path

import onnx
from huggingface_hub import hf_hub_download
from safetensors.numpy import load_file

from onnx_networks import Network, resnet50

REPOSITORY = "microsoft/resnet-50"


def hub_name(name: str) -> str:
    """From torchvision's name for a weight to the repository's."""
    layer, part = name.rsplit(".", 1)
    if layer == "fc":
        return f"classifier.1.{part}"
    kind = "convolution" if "conv" in layer or layer.endswith("downsample.0") else "normalization"
    block = re.fullmatch(r"layer(\d)\.(\d+)\.(\D+)(\d)", layer)
    if block is None:
        return f"resnet.embedder.embedder.{kind}.{part}"
    branch = "shortcut" if block[3] == "downsample." else f"layer.{int(block[4]) - 1}"
    return f"resnet.encoder.stages.{int(block[1]) - 1}.layers.{block[2]}.{branch}.{kind}.{part}"


def main(folder: Path) -> None:
    try:
        weights = load_file(hf_hub_download(REPOSITORY, "model.safetensors"))
        config = hf_hub_download(REPOSITORY, "config.json")
    except OSError as error:
        sys.exit(f"cannot download {REPOSITORY} from huggingface.co: {error}")
    folder.mkdir(parents=True, exist_ok=True)
    shutil.copyfile(config, folder / "config.json")
    partial = folder / "partial.onnx"
    onnx.save(resnet50(Network(lambda name, _: weights[hub_name(name)])), partial)
    partial.replace(folder / "resnet50.onnx")


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    main(Path(sys.argv[1]))
