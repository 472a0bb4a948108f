"""A model with one input and one float32 output, through pyACL."""

import sys
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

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


class AclModel:
    def __init__(self, path: str) -> None:
        self.id = value(acl.mdl.load_from_file(path))
        self.desc = acl.mdl.create_desc()
        check(acl.mdl.get_desc(self.desc, self.id))
        self.input_shape = value(acl.mdl.get_input_dims(self.desc, 0))["dims"]
        self.source = Port(acl.mdl.get_input_size_by_index(self.desc, 0))
        self.result = Port(acl.mdl.get_output_size_by_index(self.desc, 0))

    def run(self, array: NDArray[Any]) -> NDArray[np.float32]:
        """Returns the output, flattened."""
        source, result, address_of = self.source, self.result, acl.util.numpy_to_ptr
        output = np.empty(result.size // 4, np.float32)
        check(
            acl.rt.memcpy(
                source.address, source.size, address_of(array), array.nbytes, HOST_TO_DEVICE
            )
        )
        check(acl.mdl.execute(self.id, source.dataset, result.dataset))
        check(
            acl.rt.memcpy(
                address_of(output), output.nbytes, result.address, result.size, DEVICE_TO_HOST
            )
        )
        return output

    def close(self) -> None:
        self.source.close()
        self.result.close()
        check(acl.mdl.destroy_desc(self.desc))
        check(acl.mdl.unload(self.id))
