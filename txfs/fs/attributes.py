"""Serialize a file's owner and extended attributes for `State.attributes`."""

import json
import os

from txfs.fs import platform


def serialize_attributes(status: os.stat_result, descriptor: int | None) -> str | None:
    """Return the attributes as JSON, or None for the default owner and no extended attributes."""
    record: dict[str, object] = {}
    if (owner := (status.st_uid, status.st_gid)) != platform.get_default_owner():
        record["owner"] = owner
    if descriptor is not None and (xattrs := platform.read_xattrs(descriptor)):
        record["extended"] = {name: value.hex() for name, value in xattrs.items()}
    return json.dumps(record) if record else None


def parse_attributes(attributes: str | None) -> tuple[tuple[int, int], dict[str, bytes]]:
    """Return the owner as `(uid, gid)`, and the extended attributes."""
    record = json.loads(attributes) if attributes else {}
    user, group = record.get("owner") or platform.get_default_owner()
    return (user, group), {name: bytes.fromhex(text) for name, text in record.get("extended", {}).items()}
