"""Simulated filesystems that lack exchange, no-replace renames or hard links."""

import errno
import os
from dataclasses import dataclass

from tests.faults.injector import CREATE_HARD_LINK, RENAME_NATIVELY, REPLACE_PATH, CallInterceptor

MOUNT_POINT_NAME = "mnt"
"""A directory of this name behaves as a mount point."""


@dataclass
class SimulatedFilesystem(CallInterceptor):
    exchange: bool = True
    no_replace: bool = True
    hard_links: bool = True

    def intercept(self, name, call, *arguments, **keywords):
        if name in (RENAME_NATIVELY, REPLACE_PATH, CREATE_HARD_LINK):
            if len({MOUNT_POINT_NAME in path.split(os.sep) for path in arguments}) > 1:
                raise OSError(errno.EXDEV, os.strerror(errno.EXDEV))
            if name == CREATE_HARD_LINK and not self.hard_links:
                return False
            if name == RENAME_NATIVELY and not (self.exchange if keywords["exchange"] else self.no_replace):
                return False
        return call(*arguments, **keywords)


FILESYSTEMS = {
    "native": SimulatedFilesystem(),
    "no-exchange": SimulatedFilesystem(exchange=False, no_replace=False),
    "no-links": SimulatedFilesystem(exchange=False, no_replace=False, hard_links=False),
}
