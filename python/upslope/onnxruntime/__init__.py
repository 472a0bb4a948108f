"""ONNX Runtime's Python interface, running on Upslope.

`python -m upslope.onnxruntime script.py` runs a program whose `import onnxruntime` gets this
package, and `install` does the same from inside one.
"""

from upslope.onnxruntime._finder import FINDER as _FINDER
from upslope.onnxruntime._session import *  # noqa: F403
from upslope.onnxruntime._session import __all__ as __all__
from upslope.onnxruntime._switch import install as install
from upslope.onnxruntime._version import VERSION as _VERSION

__version__ = _VERSION

_FINDER.put_first()
