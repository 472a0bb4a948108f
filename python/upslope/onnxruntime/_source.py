"""All that is needed to open a session's model again: on another device, or in another process."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from upslope import _core
from upslope.onnxruntime import _errors
from upslope.onnxruntime._environment import shared_pool_size
from upslope.onnxruntime._options import SessionOptions


@dataclass(frozen=True)
class Source:
    model: Path | bytes
    threads: int
    sizes: dict[str, int]
    denoted_sizes: dict[str, int]
    weights: dict[str, NDArray[Any]]
    data_folder: str | None

    def open(self, device: str) -> _core.Model:
        try:
            return _core._open_session(
                self.model,
                device,
                self.threads,
                self.sizes,
                self.denoted_sizes,
                self.weights,
                self.data_folder,
            )
        except _core.Error as error:
            raise _errors.load_error(error) from None


def source_of(model: str | bytes, options: SessionOptions) -> Source:
    """Takes the options as they are now, since a program may change them for its next session."""
    threads = (
        options.intra_op_num_threads if options.use_per_session_threads else shared_pool_size()
    )
    folder = options._entries.get("session.model_external_initializers_file_folder_path")
    return Source(
        model if isinstance(model, bytes) else Path(model).absolute(),
        max(threads, 0),
        dict(options._sizes),
        dict(options._denoted_sizes),
        dict(options._weights),
        os.fspath(Path(folder).absolute()) if folder else None,
    )
