"""Classifies one image through pyACL, with Pillow: python acl_classify.py MODEL.om IMAGE"""

import sys

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps

import acl
from acl_model import AclModel, check


def read_image(path: str, height: int, width: int) -> NDArray[np.float32]:
    """As ImageNet models take it: normalised, float32, with channels first."""
    pixels = np.asarray(ImageOps.fit(Image.open(path).convert("RGB"), (width, height))) / 255
    normalised = (pixels - (0.485, 0.456, 0.406)) / (0.229, 0.224, 0.225)
    return np.ascontiguousarray(normalised.transpose(2, 0, 1), np.float32)


def main(model_path: str, image_path: str) -> None:
    check(acl.init())
    check(acl.rt.set_device(0))
    model = AclModel(model_path)
    scores = model.run(read_image(image_path, *model.input_shape[2:]))
    for index in np.argsort(-scores)[:5]:
        print(f"class {index} scores {scores[index]:.3f}")
    model.close()
    check(acl.rt.reset_device(0))
    check(acl.finalize())


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    main(*sys.argv[1:])
