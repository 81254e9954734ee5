"""Encrypt and address backup content with a key that is kept outside the store."""

import hmac
import os
import secrets
from contextlib import suppress
from functools import cached_property
from typing import TYPE_CHECKING

from txfs.core.errors import BackupKeyError, LostBackupKeyError
from txfs.core.model import Kind, State
from txfs.core.paths import iter_ancestors
from txfs.fs import mutate

if TYPE_CHECKING:
    from cryptography.hazmat.primitives.ciphers.aead import AESGCM

_KEY_BYTES = 32
_NONCE_BYTES = 12
_LOCK_TIMEOUT_SECONDS = 10
_CONSEQUENCE = "Ignored files, secrets and `.git` can be neither backed up nor restored."


class BackupCipher:
    """AES-256-GCM for content and HMAC-SHA-256 for addresses, under separate subkeys of one key."""

    def __init__(self, key: bytes) -> None:
        self._encryption_key = hmac.digest(key, b"txfs encryption", "sha256")
        self._address_key = hmac.digest(key, b"txfs address", "sha256")
        self.key_id = int.from_bytes(hmac.digest(key, b"txfs key id", "sha256")[:7], "big") + 1
        """Identifies the key in the store, without revealing it."""

    @cached_property
    def _aead(self) -> "AESGCM":
        from cryptography.hazmat.primitives.ciphers.aead import AESGCM  # Most scans encrypt nothing.

        return AESGCM(self._encryption_key)

    def compute_address(self, digest: bytes) -> bytes:
        """Return the keyed form of a SHA-256 digest. The plain one would let a short secret be guessed."""
        return hmac.digest(self._address_key, digest, "sha256")

    def encrypt(self, address: bytes, data: bytes) -> bytes:
        """Return a nonce followed by the ciphertext, which is bound to `address`."""
        nonce = secrets.token_bytes(_NONCE_BYTES)
        return nonce + self._aead.encrypt(nonce, data, address)

    def decrypt(self, address: bytes, message: bytes) -> bytes:
        """Invert `encrypt`. Raise `ValueError` if `message` was altered or belongs to another address."""
        from cryptography.exceptions import InvalidTag

        try:
            return self._aead.decrypt(message[:_NONCE_BYTES], memoryview(message)[_NONCE_BYTES:], address)
        except InvalidTag:
            raise ValueError("The authentication tag does not match") from None


def load_cipher(key_path: str, expected_key_id: int | None) -> BackupCipher:
    """Read the key. It is created only for a store that has never had one, so a lost key is noticed."""
    if expected_key_id is None:
        try:
            if not os.path.lexists(key_path):
                _create_key(os.path.realpath(key_path))
            _flush_key(key_path)  # It must be durable before the store is bound to it.
        except OSError as error:
            cause, remedy = (
                f"Cannot create the backup key ({error.strerror})",
                "Set `key_file` to a writable path.",
            )
            raise BackupKeyError("unavailable", cause, key_path, f"{_CONSEQUENCE} {remedy}") from error
    try:
        with open(key_path, "rb") as file:
            key = bytes.fromhex(file.read(4 * _KEY_BYTES).decode())
    except OSError as error:
        if isinstance(error, FileNotFoundError) and expected_key_id and not os.path.islink(key_path):
            raise _make_lost_key_error("The backup key is missing", key_path) from error
        cause, remedy = f"Cannot read the backup key ({error.strerror})", "Make it readable."
        raise BackupKeyError("unavailable", cause, key_path, f"{_CONSEQUENCE} {remedy}") from error
    except ValueError:
        key = b""
    cipher = BackupCipher(key)
    if expected_key_id not in (None, cipher.key_id):
        raise _make_lost_key_error("The file does not hold this store's backup key", key_path)
    if len(key) != _KEY_BYTES:
        hint = f"{_CONSEQUENCE} Move that file away, or set `key_file` to another path."
        raise BackupKeyError("unavailable", "The file does not hold a backup key", key_path, hint)
    return cipher


def _create_key(key_path: str) -> None:
    """The file must be whole once it has its name, and must never replace another process's key."""
    from filelock import FileLock

    directory = os.path.dirname(key_path)
    os.makedirs(directory, 0o700, exist_ok=True)
    temp_path = os.path.join(directory, f".txfs-{secrets.token_hex(6)}.key")
    try:
        descriptor = mutate.create_file(temp_path, State(Kind.FILE, mode=0o600))
        try:
            mutate.write_blocks(descriptor, [secrets.token_hex(_KEY_BYTES).encode() + b"\n"])
            mutate.flush_file(descriptor)
        finally:
            os.close(descriptor)
        # Unlike a hard link, a lock and a rename work on every filesystem.
        with FileLock(key_path + ".lock", _LOCK_TIMEOUT_SECONDS, mode=0o600):
            if not os.path.lexists(key_path):
                mutate.replace_path(temp_path, key_path)
        with suppress(OSError):  # From here on, every holder of any such lock finds the key.
            os.unlink(key_path + ".lock")
    finally:
        with suppress(FileNotFoundError):
            mutate.remove_file(temp_path)


def _flush_key(key_path: str) -> None:
    """Flush the key and the directories that lead to it. Whoever created them may not have."""
    mutate.flush_mode(real_path := os.path.realpath(key_path))  # It flushes the content too.
    for directory in dict.fromkeys([*iter_ancestors(real_path), *iter_ancestors(key_path)]):
        mutate.flush_directory(os.path.realpath(directory))


def _make_lost_key_error(cause: str, key_path: str) -> LostBackupKeyError:
    remedy = "Put the key back, or run `txfs check --reset-key` to discard those backups."
    return LostBackupKeyError("unavailable", cause, key_path, f"{_CONSEQUENCE} {remedy}")
