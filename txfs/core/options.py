"""The access rules and limits of a workspace."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

KIB = 1024
MIB = 1024 * KIB
GIB = 1024 * MIB

DEFAULT_STORE = "~/.txfs"
DEFAULT_KEY_FILE = "~/.txfs.key"
DEFAULT_RESERVATION_SECONDS = 600

BUILTIN_DENY_PATTERNS = (
    ".env",
    ".env.*",
    "!.env/",  # a directory of that name is a virtual environment
    "!.env*.example",
    "!.env*.sample",
    "!.env*.template",
    "!.env*.dist",
    "id_rsa",
    "id_dsa",
    "id_ecdsa",
    "id_ecdsa_sk",
    "id_ed25519",
    "id_ed25519_sk",
    "*.key",
    "*.pem",
    "!cacert.pem",
    "*.p12",
    "*.pfx",
    "*.ppk",
    ".ssh",
    ".gnupg",
    ".aws",
    ".azure",
    "**/.config/gcloud",
    "**/.kube/config",
    "**/.docker/config.json",
    ".netrc",
    ".git-credentials",
    ".pypirc",
    ".txfs",
)
BUILTIN_READ_ONLY_PATTERNS = (".git",)


@dataclass(frozen=True, kw_only=True)
class AccessRules:
    """The access settings of one source. None means that the source does not set the value."""

    deny: Sequence[str] = ()
    read_only_paths: Sequence[str] = ()
    allowed_extensions: Sequence[str] | None = None
    read_only: bool | None = None


@dataclass(frozen=True)
class ServedRules:
    """The access settings of one process, by source."""

    explicit: AccessRules
    """From flags and the environment."""
    configured: AccessRules = AccessRules()
    config_path: str | None = None
    """The file that `configured` is read from, whether or not it exists."""


@dataclass(frozen=True, kw_only=True)
class RuleSources:
    """The unmerged inputs from which the sandbox compiles each root's rules."""

    own: ServedRules | None = None
    """If set, it replaces the access settings in `Options`, which are its merged form."""
    remembered: Mapping[str, ServedRules] = field(default_factory=dict)
    """The rules that each known root was last served with."""
    user: AccessRules | None = None
    """The rules of an HTTP user."""
    server_roots: Sequence[str] = ()
    """The server's roots, if `user` has other roots."""


@dataclass(frozen=True, kw_only=True)
class Options:
    """The access settings, limits and timeouts of a workspace."""

    deny: Sequence[str] = ()
    """Gitignore patterns, added to the built-in ones. A pattern that starts with `!` overrides one."""
    read_only_paths: Sequence[str] = ()
    """Gitignore patterns, added to the built-in `.git` in the same way."""
    allowed_extensions: Sequence[str] = ()
    """If any are given, only files that end in one of them can be read or written."""
    closed_files: Sequence[str] = ()
    """Absolute paths that no call may read or write, such as the configuration in use."""
    rule_sources: RuleSources = field(default=RuleSources(), compare=False, repr=False)
    """Set by txfs; not a setting."""
    read_only: bool = False
    require_overwrite_confirmation: bool = True
    guard_edits: bool = True
    """Hooks refuse a client's built-in edit of a reserved path, and its stale whole-file write."""
    max_file_size_bytes: int = 10 * MIB
    max_change_bytes: int = 2 * GIB
    max_store_bytes: int = 5 * GIB
    max_scan_files: int = 500_000
    max_scan_bytes: int = 5 * GIB
    max_scan_file_bytes: int = 50 * MIB
    backup_ignored: bool = True
    backup_secrets: bool = True
    backup_git: bool = True
    max_backup_bytes: int = 512 * MIB
    """The budget of each root for ignored files and secrets."""
    max_backup_files: int = 20_000
    """An ignored directory with more files than this is not backed up."""
    max_git_backup_bytes: int = 2 * GIB
    key_file: str = DEFAULT_KEY_FILE
    """The key that encrypts backups. It is created on first use."""
    lock_timeout_seconds: float = 20.0
    search_timeout_seconds: float = 20.0

    @property
    def max_request_bytes(self) -> int:
        """The size of a request for the largest file, with every byte as a six-character JSON escape."""
        return 6 * self.max_file_size_bytes + 4 * MIB
