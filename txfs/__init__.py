"""A transactional filesystem for AI agents."""

import importlib

TYPE_CHECKING = False  # Importing `typing` would slow every hook.
if TYPE_CHECKING:
    from txfs.core.errors import TxfsError
    from txfs.core.model import Change, Entry, Outcome
    from txfs.core.operations import (
        Append,
        Copy,
        Delete,
        Edit,
        MakeDirectory,
        Move,
        Replace,
        Transform,
        Write,
    )
    from txfs.core.options import Options
    from txfs.core.progress import reporting_to
    from txfs.workspace import Workspace

__version__ = "0.1.0"
__all__ = [
    "Append",
    "Change",
    "Copy",
    "Delete",
    "Edit",
    "Entry",
    "MakeDirectory",
    "Move",
    "Options",
    "Outcome",
    "Replace",
    "Transform",
    "TxfsError",
    "Workspace",
    "Write",
    "reporting_to",
]

_MODULES = ("core.errors", "core.progress", "core.model", "core.options", "core.operations", "workspace")

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        """Import a public name on first use, so that a command loads only what it needs."""
        for module_name in _MODULES if name in __all__ else ():
            if hasattr(module := importlib.import_module(f"txfs.{module_name}"), name):
                return getattr(module, name)
        raise AttributeError(f"module 'txfs' has no attribute {name!r}")
