"""Keep an agent's memory chain, and bind capsules to it.

The chain is the file that logctl reads. Signing, registering and verifying are left to logctl.
"""

from ._file import ChainError
from ._memory import Memory

__all__ = ["ChainError", "Memory"]
