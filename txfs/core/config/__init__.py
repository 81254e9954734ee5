"""Settings, from flags, the environment and a file."""

from txfs.core.config.loader import load_settings
from txfs.core.config.settings import Settings, User

__all__ = ["Settings", "User", "load_settings"]
