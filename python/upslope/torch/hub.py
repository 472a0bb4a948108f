"""`torch.hub`: the cache of downloaded weights, in the folder that PyTorch uses."""

import hashlib
import os
import re
import urllib.request
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from urllib.parse import urlparse as urlparse

from upslope import _core
from upslope._core import Error
from upslope.torch import serialization

__all__ = ["download_url_to_file", "get_dir", "load_state_dict_from_url", "set_dir"]

# A file's name may end in the first digits of its SHA-256, as in resnet18-f37072fd.pth.
HASH_REGEX = re.compile(r"-([0-9a-f]*)\.")
_chosen_folder: str | None = None


def tqdm(*args: Any, **kwargs: Any) -> Any:
    """The progress bar that torchvision takes from here. It needs the package tqdm."""
    from tqdm import tqdm

    return tqdm(*args, **kwargs)


def _get_torch_home() -> str:
    cache = Path(os.environ.get("XDG_CACHE_HOME", "~/.cache"))
    return str(Path(os.environ.get("TORCH_HOME", cache / "torch")).expanduser())


def get_dir() -> str:
    """The cache's folder: what `set_dir` chose, or "hub" in TORCH_HOME or in ~/.cache/torch."""
    return _chosen_folder or str(Path(_get_torch_home(), "hub"))


def set_dir(d: str | os.PathLike[str]) -> None:
    """Chooses the cache's folder."""
    global _chosen_folder
    _chosen_folder = str(Path(d).expanduser())


def download_url_to_file(
    url: str, dst: str | os.PathLike[str], hash_prefix: str | None = None, progress: bool = True
) -> None:
    """Downloads a file, whole or not at all. Its SHA-256 must start with `hash_prefix`."""

    def content() -> Iterator[bytes]:
        digest = hashlib.sha256()
        with urllib.request.urlopen(url) as response:
            while chunk := response.read(1 << 20):
                digest.update(chunk)
                yield chunk
            if getattr(response, "length", None):
                raise Error(f"{url}: the download was cut short")
        if not digest.hexdigest().startswith(hash_prefix or ""):
            raise Error(f"{url}: its SHA-256 is {digest.hexdigest()}, not {hash_prefix}...")

    _core._replace_file(Path(dst).expanduser(), content())


def load_state_dict_from_url(
    url: str,
    model_dir: str | os.PathLike[str] | None = None,
    map_location: Any = None,
    progress: bool = True,
    check_hash: bool = False,
    file_name: str | None = None,
    weights_only: bool = False,
) -> Any:
    """Reads a file of weights with `torch.load`, after downloading it if it is not in the cache."""
    folder = Path(model_dir or Path(get_dir(), "checkpoints"))
    path = folder / (file_name or Path(urlparse(url).path).name)
    if not path.exists():
        folder.mkdir(parents=True, exist_ok=True)
        found = HASH_REGEX.search(path.name) if check_hash else None
        download_url_to_file(url, path, found[1] if found else None)
    return serialization.load(path, map_location)
