"""Every setting, with its type and default. Plain dataclasses, so that pydantic is not imported."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from typing import Literal

from txfs.core.options import DEFAULT_STORE, AccessRules, Options


@dataclass(frozen=True, kw_only=True)
class User:
    """An HTTP user: a token, with its own roots and access rules."""

    token: str | None = field(default=None, repr=False)
    roots: Sequence[str] = ()
    deny: Sequence[str] = ()
    read_only_paths: Sequence[str] = ()
    allowed_extensions: Sequence[str] = ()
    read_only: bool = False


@dataclass(frozen=True, kw_only=True)
class Settings(Options):
    """The workspace options, plus the settings of the server and the command line."""

    roots: Sequence[str] = ()
    store: str = DEFAULT_STORE
    session: str | None = None
    config: str | None = None
    """The file that was read, if any."""
    tools: Sequence[str] = ("default",)
    log_level: Literal["debug", "info", "warning", "error"] = "warning"
    transport: Literal["stdio", "http", "sse"] = "stdio"
    host: str = "127.0.0.1"
    port: int = 3000
    allowed_hosts: Sequence[str] = ()
    allowed_origins: Sequence[str] = ()
    tls_cert: str | None = None
    tls_key: str | None = None
    token: str | None = field(default=None, repr=False)
    users: Mapping[str, User] = field(default_factory=dict)

    @property
    def options(self) -> Options:
        """The workspace options. Access to the config file and the TLS key is denied."""
        options = Options(**{option.name: getattr(self, option.name) for option in fields(Options)})
        return replace(options, closed_files=tuple(filter(None, (self.config, self.tls_key))))

    def get_user_options(self, user: User) -> Options:
        """Return the workspace options of `user`. The sandbox combines its rules with the server's."""
        rules = AccessRules(
            deny=user.deny,
            read_only_paths=user.read_only_paths,
            allowed_extensions=user.allowed_extensions or None,
        )
        sources = replace(self.rule_sources, user=rules, server_roots=self.roots if user.roots else ())
        return replace(self.options, rule_sources=sources, read_only=self.read_only or user.read_only)


SETTING_NAMES = tuple(
    each.name for each in fields(Settings) if each.name not in ("closed_files", "rule_sources")
)
SERVER_SETTING_NAMES = frozenset(SETTING_NAMES[SETTING_NAMES.index("tools") :]) | {"roots"}
