"""Classifies one image through pyACL, with Pillow: python classify.py MODEL.om IMAGE"""

import sys
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps

import acl

HOST_TO_DEVICE, DEVICE_TO_HOST = 1, 2
T = TypeVar("T")


def check(ret: int) -> None:
    if ret != 0:
        sys.exit(acl.get_recent_err_msg())


def value(result: tuple[T, int]) -> T:
    check(result[1])
    return result[0]


class Port:
    """Device memory, as a model's input or output."""

    def __init__(self, size: int) -> None:
        self.size = size
        self.address = value(acl.rt.malloc(size, 0))
        self.buffer = acl.create_data_buffer(self.address, size)
        self.dataset = value(acl.mdl.add_dataset_buffer(acl.mdl.create_dataset(), self.buffer))

    def close(self) -> None:
        check(acl.mdl.destroy_dataset(self.dataset))
        check(acl.destroy_data_buffer(self.buffer))
        check(acl.rt.free(self.address))


def read_image(path: str, height: int, width: int) -> NDArray[np.float32]:
    """As ImageNet models take it: normalised, float32, with channels first."""
    pixels = np.asarray(ImageOps.fit(Image.open(path).convert("RGB"), (width, height))) / 255
    normalised = (pixels - (0.485, 0.456, 0.406)) / (0.229, 0.224, 0.225)
    return np.ascontiguousarray(normalised.transpose(2, 0, 1), np.float32)


def main(model_path: str, image_path: str) -> None:
    check(acl.init())
    check(acl.rt.set_device(0))
    model = value(acl.mdl.load_from_file(model_path))
    desc = acl.mdl.create_desc()
    check(acl.mdl.get_desc(desc, model))
    source = Port(acl.mdl.get_input_size_by_index(desc, 0))
    result = Port(acl.mdl.get_output_size_by_index(desc, 0))

    image = read_image(image_path, *value(acl.mdl.get_input_dims(desc, 0))["dims"][2:])
    scores = np.empty(result.size // 4, np.float32)
    image_address, scores_address = acl.util.numpy_to_ptr(image), acl.util.numpy_to_ptr(scores)
    check(acl.rt.memcpy(source.address, source.size, image_address, image.nbytes, HOST_TO_DEVICE))
    check(acl.mdl.execute(model, source.dataset, result.dataset))
    check(acl.rt.memcpy(scores_address, scores.nbytes, result.address, result.size, DEVICE_TO_HOST))
    for index in np.argsort(-scores)[:5]:
        print(f"class {index} scores {scores[index]:.3f}")

    source.close()
    result.close()
    check(acl.mdl.destroy_desc(desc))
    check(acl.mdl.unload(model))
    check(acl.rt.reset_device(0))
    check(acl.finalize())


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    main(*sys.argv[1:])
