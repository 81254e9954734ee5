"""The supported clients: their configuration paths, hook event names and tool names."""

import glob
import os
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from enum import Enum
from typing import Any

SERVER_NAME = "txfs"
"""The key of the server entry in every client's configuration."""
_HOOK_TIMEOUT_SECONDS = 30


class HookPhase(Enum):
    """The stage of an agent's turn at which a hook runs."""

    PROMPT = "prompt"
    BEFORE = "before"
    AFTER = "after"
    STOP = "stop"
    END = "end"

    @property
    def has_tool_call(self) -> bool:
        """Whether the events of this phase describe a tool call."""
        return self in (HookPhase.BEFORE, HookPhase.AFTER)


@dataclass(frozen=True)
class ConfigLocation:
    """The per-user and per-project paths of a configuration file."""

    get_user_path: Callable[[], str]
    project_path: str | None

    def get_path(self, project: str | None) -> str:
        """Return the path in `project`, or the per-user path if `project` is None."""
        if project is None:
            return os.path.abspath(self.get_user_path())
        assert self.project_path
        return os.path.join(project, *self.project_path.split("/"))


@dataclass(frozen=True, kw_only=True)
class HookSpec:
    """The hook configuration format and the event and tool names of one client."""

    location: ConfigLocation
    events: Mapping[str, HookPhase]
    notice_events: tuple[str, ...]
    """The events whose reply can carry text for the model."""
    edit_tools: tuple[str, ...]
    replace_tools: tuple[str, ...] = ()
    """Those of `edit_tools` that write a whole file."""
    read_tools: tuple[str, ...] = ()
    shell_tools: tuple[str, ...]
    txfs_tool_prefix: str | None = None
    """The prefix of txfs tool names, for clients whose MCP calls carry no conversation id."""
    handler: Mapping[str, Any]
    """The keys of each hook entry, other than `command`."""
    plugin_template: str | None = None
    """If set, the hooks are a plugin file that is generated from this resource."""
    grouped: bool = True
    """Whether hook entries are nested in groups that share a matcher."""
    preamble: Mapping[str, Any] = field(default_factory=dict)
    may_omit_after_event: bool = False
    """A slow command emits its after-event only if the agent polls for its remaining output."""
    has_subagent_sessions: bool = False
    """A subagent's events have its own `session_id`, and the parent's as `parent_agent_id`."""
    windows_suffix: str = ""
    """Ends the command line on Windows, in the syntax of the client's shell, so that it exits 0."""

    @property
    def has_before_event(self) -> bool:
        """Whether txfs receives an event before each tool call."""
        return HookPhase.BEFORE in self.events.values()


@dataclass(frozen=True, kw_only=True)
class ClientSpec:
    """The server configuration format of one client."""

    title: str
    location: ConfigLocation
    table: str = "mcpServers"
    entry: Mapping[str, Any] = field(default_factory=dict)
    """The keys of the server entry, other than `command` and `args`."""
    has_command_array: bool = False
    """`command` holds the program and its arguments, and there is no `args`."""
    environment_key: str = "env"
    identifies_project: bool = False
    """The client reports its roots, or starts the server in the project."""
    hooks: HookSpec | None = None
    next_step: str


def _resolve_path(directory: str, name: str, variable: str = "") -> str:
    """Return the path of `name` in `directory`, which the environment `variable` overrides if it is set."""
    return os.path.join(os.path.expanduser(os.environ.get(variable) or directory), name)


def _resolve_app_data_path(name: str) -> str:
    if sys.platform == "win32":
        return _resolve_path("~/AppData/Roaming", name, "APPDATA")
    elif sys.platform == "darwin":  # noqa: RET505 (mypy follows the platform only through `elif`)
        return _resolve_path("~/Library/Application Support", name)
    else:
        return _resolve_path("~/.config", name, "XDG_CONFIG_HOME")


def _find_claude_desktop_config() -> str:
    """On Windows, the packaged app reads a private copy of AppData."""
    name = "Claude/claude_desktop_config.json"
    packages = glob.escape(_resolve_path("~/AppData/Local", "Packages", "LOCALAPPDATA"))
    packaged = glob.glob(os.path.join(packages, "Claude_*", "LocalCache", "Roaming", name))
    return packaged[0] if packaged else _resolve_app_data_path(name)


def _find_antigravity_config() -> str:
    """Prefer the shared `config` directory; older releases read only their own directory."""
    shared, legacy = _resolve_path("~/.gemini", "config"), _resolve_path("~/.gemini", "antigravity")
    directory = legacy if os.path.isdir(legacy) and not os.path.isdir(shared) else shared
    return os.path.join(directory, "mcp_config.json")


def _find_opencode_config() -> str:
    """Use `opencode.jsonc` if only that file exists."""
    path = _resolve_path("~/.config", "opencode/opencode.json", "XDG_CONFIG_HOME")
    return f"{path}c" if os.path.exists(f"{path}c") and not os.path.exists(path) else path


_COMMON_EVENTS = {
    "UserPromptSubmit": HookPhase.PROMPT,
    "PreToolUse": HookPhase.BEFORE,
    "PostToolUse": HookPhase.AFTER,
    "Stop": HookPhase.STOP,
    "SessionEnd": HookPhase.END,
}
_GEMINI_LOCATION = ConfigLocation(
    lambda: _resolve_path("~", ".gemini/settings.json", "GEMINI_CLI_HOME"), ".gemini/settings.json"
)

CLIENTS = {
    "claude-desktop": ClientSpec(
        title="Claude Desktop",
        location=ConfigLocation(_find_claude_desktop_config, None),
        next_step="Quit Claude Desktop and start it again.",
    ),
    "claude": ClientSpec(
        title="Claude Code",
        location=ConfigLocation(lambda: _resolve_path("~", ".claude.json", "CLAUDE_CONFIG_DIR"), ".mcp.json"),
        entry={"type": "stdio"},
        identifies_project=True,
        hooks=HookSpec(
            # The command names local paths, so it stays out of the file that a team shares.
            location=ConfigLocation(
                lambda: _resolve_path("~/.claude", "settings.json", "CLAUDE_CONFIG_DIR"),
                ".claude/settings.local.json",
            ),
            events={
                **_COMMON_EVENTS,
                "PostToolUseFailure": HookPhase.AFTER,
                "PermissionDenied": HookPhase.AFTER,
                "StopFailure": HookPhase.STOP,
                "Interrupt": HookPhase.STOP,
                "SubagentStart": HookPhase.PROMPT,
                "SubagentStop": HookPhase.STOP,
            },
            notice_events=("UserPromptSubmit", "PreToolUse", "PostToolUse", "PostToolUseFailure"),
            edit_tools=("Write", "Edit", "MultiEdit", "NotebookEdit"),
            replace_tools=("Write",),
            read_tools=("Read",),
            shell_tools=("Bash", "PowerShell"),
            txfs_tool_prefix=f"mcp__{SERVER_NAME}__",
            windows_suffix="; exit 0",
            handler={"type": "command", "timeout": _HOOK_TIMEOUT_SECONDS},
        ),
        next_step="Start a new Claude Code session; /mcp lists the server.",
    ),
    "codex": ClientSpec(
        title="Codex",
        location=ConfigLocation(
            lambda: _resolve_path("~/.codex", "config.toml", "CODEX_HOME"), ".codex/config.toml"
        ),
        table="mcp_servers",
        hooks=HookSpec(
            location=ConfigLocation(
                lambda: _resolve_path("~/.codex", "hooks.json", "CODEX_HOME"), ".codex/hooks.json"
            ),
            events={**_COMMON_EVENTS, "Interrupt": HookPhase.STOP, "SubagentStop": HookPhase.STOP},
            notice_events=("UserPromptSubmit", "PreToolUse", "PostToolUse"),
            edit_tools=("apply_patch",),
            shell_tools=("Bash",),
            may_omit_after_event=True,
            handler={"type": "command", "timeout": _HOOK_TIMEOUT_SECONDS},
        ),
        next_step="Start Codex again; /mcp lists the server. It runs hooks once you trust them in /hooks.",
    ),
    "cursor": ClientSpec(
        title="Cursor",
        location=ConfigLocation(lambda: _resolve_path("~", ".cursor/mcp.json"), ".cursor/mcp.json"),
        entry={"type": "stdio"},
        identifies_project=True,
        hooks=HookSpec(
            location=ConfigLocation(lambda: _resolve_path("~", ".cursor/hooks.json"), ".cursor/hooks.json"),
            # A hook before a tool must allow or deny it, or fail. txfs never allows, so it cannot refuse.
            events={
                "beforeSubmitPrompt": HookPhase.PROMPT,
                "postToolUse": HookPhase.AFTER,
                "postToolUseFailure": HookPhase.AFTER,
                "stop": HookPhase.STOP,
                "sessionEnd": HookPhase.END,
            },
            notice_events=("postToolUse", "postToolUseFailure"),
            edit_tools=("Write", "Delete"),
            read_tools=("Read",),
            shell_tools=("Shell",),
            txfs_tool_prefix="MCP:",
            handler={"timeout": _HOOK_TIMEOUT_SECONDS},
            grouped=False,
            preamble={"version": 1},
        ),
        next_step="Start Cursor again.",
    ),
    "vscode": ClientSpec(
        title="VS Code",
        location=ConfigLocation(lambda: _resolve_app_data_path("Code/User/mcp.json"), ".vscode/mcp.json"),
        table="servers",
        entry={"type": "stdio"},
        identifies_project=True,
        next_step='Run "MCP: List Servers" in VS Code, and start txfs.',
    ),
    "gemini": ClientSpec(
        title="Gemini CLI",
        location=_GEMINI_LOCATION,
        identifies_project=True,
        hooks=HookSpec(
            location=_GEMINI_LOCATION,
            events={
                "BeforeAgent": HookPhase.PROMPT,
                "BeforeTool": HookPhase.BEFORE,
                "AfterTool": HookPhase.AFTER,
                "AfterAgent": HookPhase.STOP,
                "SessionEnd": HookPhase.END,
            },
            notice_events=("BeforeAgent", "AfterTool"),
            edit_tools=("write_file", "replace"),
            replace_tools=("write_file",),
            read_tools=("read_file",),
            shell_tools=("run_shell_command",),
            txfs_tool_prefix=f"mcp_{SERVER_NAME}_",
            handler={"name": SERVER_NAME, "type": "command", "timeout": 1000 * _HOOK_TIMEOUT_SECONDS},
            windows_suffix="; if (-not $?) { '{}' }; exit 0",
        ),
        next_step="Start Gemini CLI again, in a trusted directory; /mcp lists the server.",
    ),
    "copilot": ClientSpec(
        title="Copilot CLI",
        location=ConfigLocation(
            lambda: _resolve_path("~/.copilot", "mcp-config.json", "COPILOT_HOME"), ".github/mcp.json"
        ),
        entry={"type": "stdio"},
        identifies_project=True,
        hooks=HookSpec(
            location=ConfigLocation(
                lambda: _resolve_path("~/.copilot", "hooks/txfs.json", "COPILOT_HOME"),
                ".github/hooks/txfs.json",
            ),
            events={**_COMMON_EVENTS, "PostToolUseFailure": HookPhase.AFTER},
            notice_events=("UserPromptSubmit", "PreToolUse", "PostToolUse"),
            edit_tools=("Write", "Edit"),  # `Write` refuses an existing file.
            read_tools=("Read",),
            shell_tools=("Bash",),
            txfs_tool_prefix=f"{SERVER_NAME}-",
            has_subagent_sessions=True,
            handler={"type": "command", "timeoutSec": _HOOK_TIMEOUT_SECONDS},
            grouped=False,
            preamble={"version": 1},
            windows_suffix="; exit 0",
        ),
        next_step="Start Copilot CLI again; /mcp lists the server.",
    ),
    "opencode": ClientSpec(
        title="OpenCode",
        location=ConfigLocation(_find_opencode_config, "opencode.json"),
        table="mcp",
        entry={"type": "local"},
        has_command_array=True,
        environment_key="environment",
        identifies_project=True,
        hooks=HookSpec(
            location=ConfigLocation(
                lambda: _resolve_path("~/.config", "opencode/plugins/txfs.js", "XDG_CONFIG_HOME"),
                ".opencode/plugins/txfs.js",
            ),
            plugin_template="opencode_plugin.js",
            events={**_COMMON_EVENTS, "PostToolUseFailure": HookPhase.AFTER},
            notice_events=("UserPromptSubmit", "PostToolUse"),
            edit_tools=("write", "edit", "apply_patch"),
            replace_tools=("write",),
            read_tools=("read",),
            shell_tools=("bash",),
            txfs_tool_prefix=f"{SERVER_NAME}_",
            has_subagent_sessions=True,
            handler={"timeout": _HOOK_TIMEOUT_SECONDS},
        ),
        next_step="Start OpenCode again; `opencode mcp list` lists the server.",
    ),
    "antigravity": ClientSpec(
        title="Antigravity",
        location=ConfigLocation(_find_antigravity_config, ".agents/mcp_config.json"),
        next_step="Start Antigravity again.",
    ),
}
HOOKS = {name: client.hooks for name, client in CLIENTS.items() if client.hooks}
