"""Backstay protects production ML models from silent changes in their data.

The names in `__all__` are all that a program may rely on. The submodules are internal.
"""

from backstay.app.api import BatchHeldError, GateOutcome, gate
from backstay.domain.errors import BackstayError

__all__ = ["BackstayError", "BatchHeldError", "GateOutcome", "gate"]
