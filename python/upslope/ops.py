"""The operators, and the dispatcher that lets users replace them or add their own."""

from upslope._dispatch import register_function as register_function
from upslope._dispatch import register_operation as register_operation
from upslope._dispatch import unregister_function as unregister_function
from upslope._dispatch import unregister_operation as unregister_operation
from upslope._operators import *  # noqa: F403
