"""Plan the configuration edits that install txfs in one client, or uninstall it."""

from collections.abc import Container
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

from txfs.cli.install import config_files, entries
from txfs.cli.install.clients import CLIENTS, SERVER_NAME, ClientSpec
from txfs.cli.install.command_line import ServeArguments
from txfs.cli.install.config_files import ConfigEdit
from txfs.core.paths import get_basename


@dataclass
class ClientSetup:
    """The txfs configuration of the client called `name`."""

    name: str
    project: str | None
    """The project directory, or None for the per-user configuration."""

    @property
    def client(self) -> ClientSpec:
        """The client's specification."""
        return CLIENTS[self.name]

    @property
    def path(self) -> str:
        """The file that contains the server entry."""
        return self.client.location.get_path(self.project)

    @cached_property
    def _server_entry(self) -> dict[str, Any]:
        return config_files.query_config(self.path, partial(entries.get_server_entry, client=self.client))

    def get_installed_arguments(self, value_flags: Container[str]) -> ServeArguments:
        """Parse the arguments of the existing server entry, if there is one."""
        arguments = self._server_entry.get("command" if self.client.has_command_array else "args")
        argv = list(map(str, arguments)) if isinstance(arguments, list) else []
        serve_argv = argv[argv.index("serve") + 1 :] if "serve" in argv else []
        return ServeArguments.parse(serve_argv, value_flags)

    def get_environment(self) -> dict[str, str]:
        """Return the environment variables of the existing server entry."""
        env = self._server_entry.get(self.client.environment_key)
        return {name: str(value) for name, value in env.items()} if isinstance(env, dict) else {}

    def has_hooks(self) -> bool:
        """Return whether txfs hooks are installed."""
        if not (hooks := self.client.hooks):
            return False
        return config_files.query_config(hooks.location.get_path(self.project), entries.has_hooks)

    def plan_install(
        self, arguments: ServeArguments, environment: dict[str, str], *, with_hooks: bool
    ) -> list[ConfigEdit]:
        """Return the edits that add or update the server entry and, if `with_hooks`, the hooks."""
        put_server = partial(entries.put_server, client=self.client, command=arguments.build_server_command())
        edits = [ConfigEdit(self.path, "server", put_server)]
        if with_hooks and (hooks := self.client.hooks):
            argv = arguments.build_hook_command(self.name, environment)
            put_hooks = partial(entries.put_hooks, client=self.name, argv=argv)
            edits.append(ConfigEdit(hooks.location.get_path(self.project), "hooks", put_hooks))
        return edits

    def plan_uninstall(self, *, only_hooks: bool) -> list[ConfigEdit]:
        """Return the edits that remove the hooks and, unless `only_hooks`, the server entry."""
        remove_server = partial(
            entries.remove_server, client=self.client, keep_table=_requires_table(self.path)
        )
        edits = [] if only_hooks else [ConfigEdit(self.path, "server", remove_server)]
        if hooks := self.client.hooks:
            path = hooks.location.get_path(self.project)
            remove_hooks = partial(entries.remove_hooks, keep_table=_requires_table(path))
            edits.append(ConfigEdit(path, "hooks", remove_hooks, deletes_file=bool(hooks.plugin_template)))
        return edits


def _requires_table(path: str) -> bool:
    """Return whether the file is dedicated to servers or hooks, and so invalid without their table."""
    return any(word in get_basename(path) for word in ("mcp", "hooks", SERVER_NAME))
