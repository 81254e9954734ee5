"""The public Python API: `Workspace` defines the calls, and `Executor` runs them."""

from txfs.workspace.workspace import Workspace

__all__ = ["Workspace"]
