"""Find the backup versions that `forget` erases, and the versioned content that is identical to them."""

import hashlib
from collections import defaultdict
from contextlib import suppress

from txfs.core.errors import BackupKeyError, TxfsError
from txfs.core.paths import is_within
from txfs.engine.context import RequestContext
from txfs.store.backups import BackupVersion


def find_backups(
    context: RequestContext, roots: list[str], digests: set[bytes]
) -> tuple[list[BackupVersion], set[bytes], int]:
    """Return the versions to erase, the SHA-256 digests of those in `roots`, and the count of other contents.

    The versions are those in `roots` or under their earlier names, and all that equal one of them or of
    `digests`. The count leaves `digests` out. Only the key relates a digest to an address.
    """
    saved = [version for version in context.store.backup_removal.list_saved() if version.state.size]
    contents = {version.state.digest: version for version in _select_lineage(saved, roots)}
    addresses, plain_digests = set[bytes](), set[bytes]()
    with suppress(BackupKeyError):
        if saved:
            content = context.open_backup_content()
            addresses = set(map(content.compute_address, digests))
            for address, version in contents.items():
                with suppress(TxfsError):  # A corrupt version is erased all the same.
                    file_hash = hashlib.sha256()
                    for block in content.read_blocks(version.id, address or b"", version.state.size):
                        file_hash.update(block)
                    plain_digests.add(file_hash.digest())
    versions = [each for each in saved if each.state.digest in contents or each.state.digest in addresses]
    return versions, plain_digests, len(contents.keys() - addresses)


def _select_lineage(saved: list[BackupVersion], roots: list[str]) -> list[BackupVersion]:
    """A rename is a deletion, and a version with the same content that starts in the same scan."""
    deletions, by_path = defaultdict(list), defaultdict(list)
    for version in saved:
        by_path[version.path].append(version)
        if version.is_deleted:
            deletions[version.state.digest, version.end_time].append(version)
    pending = [version for version in saved if any(is_within(version.path, root) for root in roots)]
    selected: dict[int, BackupVersion] = {}
    while pending:
        version = pending.pop()
        selected[version.id] = version
        for source in deletions.pop((version.state.digest, version.start_time), ()):
            pending += [each for each in by_path[source.path] if each.id <= source.id]
    return list(selected.values())
