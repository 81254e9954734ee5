"""Authenticate HTTP users by bearer token, and generate the tokens that are not configured."""

import hashlib
import os
import secrets
import tempfile
from contextlib import suppress
from pathlib import Path

from mcp.server.auth.provider import AccessToken

from txfs.core import errors
from txfs.core.config import Settings
from txfs.core.errors import TxfsError
from txfs.store.migrate import create_store_directory

OWNER = ""
"""The user name of the server's own token."""


class BearerTokenVerifier:
    """Maps tokens to user names. `token_files` has the path of each generated token, by user."""

    def __init__(self, settings: Settings) -> None:
        tokens = {name: user.token or "" for name, user in settings.users.items()}
        if settings.roots:
            tokens[OWNER] = settings.token or ""
        self.token_files = {
            name: Path(settings.store, f"token-{name}" if name else "token").expanduser()
            for name, token in tokens.items()
            if not token
        }
        tokens |= {name: _load_or_create_token(file) for name, file in self.token_files.items()}
        # Keyed by digest, so that the lookup time does not leak the token.
        self._users = {_hash_token(token): name for name, token in tokens.items()}
        if len(self._users) < len(tokens):
            raise TxfsError(
                "invalid", "Two users have the same token", hint="Give each a unique token, or none."
            )

    async def verify_token(self, token: str) -> AccessToken | None:
        """Return the access token, with the user name as `client_id`, or None if `token` is unknown."""
        user = self._users.get(_hash_token(token))
        return None if user is None else AccessToken(token=token, client_id=user, scopes=[])


def _hash_token(token: str) -> bytes:
    return hashlib.sha256(token.encode(errors="replace")).digest()


def _load_or_create_token(file: Path) -> str:
    with errors.translate_errors(str(file), "write"):
        if not file.exists():
            create_store_directory(str(file.parent))
            with tempfile.NamedTemporaryFile("w", dir=file.parent) as temporary, suppress(FileExistsError):
                print(secrets.token_urlsafe(32), file=temporary, flush=True)
                os.fsync(temporary.fileno())
                os.link(temporary.name, file)  # Atomic, so servers that start concurrently share one token.
        if token := file.read_text("utf-8-sig", "replace").strip():
            return token
    raise TxfsError("invalid", "The token file is empty", str(file), "Delete it to generate a new token.")
