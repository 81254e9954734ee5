"""How to run each real client headless, so that it talks only to the scripted model."""

import json
import os
import subprocess
import tempfile
from pathlib import Path

from tests.clients.scripted_model import ToolCall
from tests.support import require_program, write_files

_TIMEOUT_SECONDS = 150


class Program:
    """A client in a scratch home. Subclasses supply its command line and the calls of its tools."""

    name: str

    def __init__(self, home: Path, root: Path, url: str):
        self.home, self.root, self.url = home, root, url
        self.environment = {"HOME": str(home), "NO_COLOR": "1", "SHELL": "/bin/sh", "PWD": str(root)}
        self.environment["TMPDIR"] = tempfile.mkdtemp(dir=home.parent)
        self.environment |= {name: os.environ[name] for name in ("PATH", "PYTHONPATH") if name in os.environ}
        self.configure()

    def run(self, prompt, *, is_approved=True):
        """Answer one prompt. Unless `is_approved`, an edit needs an approval that nobody gives."""
        command = [require_program(self.name), *self.build_arguments(prompt, is_approved)]
        result = subprocess.run(
            command,
            cwd=self.root,
            env=self.environment,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=_TIMEOUT_SECONDS,
        )
        assert result.returncode == 0 or not is_approved, result.stdout + result.stderr
        return result.stdout + result.stderr


class ClaudeCode(Program):
    name = "claude"

    def configure(self):
        self.environment |= {
            "ANTHROPIC_BASE_URL": self.url,
            "ANTHROPIC_API_KEY": "unused",
            "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
        }

    def build_arguments(self, prompt, is_approved):
        approvals = ["--allowedTools", "Write,Edit,Bash,Agent,mcp__txfs"] if is_approved else []
        return ["-p", prompt, "--permission-mode", "default", *approvals]

    def make_write(self, name, content):
        return ToolCall("Write", {"file_path": str(self.root / name), "content": content})

    def make_read(self, name):
        return ToolCall("Read", {"file_path": str(self.root / name)})

    def make_command(self, command):
        return ToolCall("Bash", {"command": command})

    def make_txfs_call(self, tool, **arguments):
        return ToolCall(f"mcp__txfs__{tool}", arguments)

    def make_subagent_call(self, prompt):
        return ToolCall("Agent", {"description": "Work", "prompt": prompt})


class Codex(Program):
    name = "codex"

    def configure(self):
        config = f"""
            model = "gpt-5.5"
            model_provider = "scripted"
            check_for_update_on_startup = false
            analytics.enabled = false
            feedback.enabled = false
            features = {{ apps = false, plugins = false, daemon_auto_start = false }}
            model_providers.scripted = {{ name = "scripted", base_url = "{self.url}/v1" }}
            [mcp_servers.txfs]
            command = "txfs"
            required = true
            default_tools_approval_mode = "approve"
        """
        write_files(self.home, {".codex/config.toml": config})

    def build_arguments(self, prompt, is_approved):
        sandbox = "danger-full-access" if is_approved else "read-only"
        return ["exec", "--skip-git-repo-check", "--dangerously-bypass-hook-trust", "-s", sandbox, prompt]

    def make_write(self, name, content):
        return ToolCall("apply_patch", f"*** Begin Patch\n*** Add File: {name}\n+{content}*** End Patch\n")

    def make_command(self, command):
        return ToolCall("exec_command", {"cmd": command, "login": False})

    def make_txfs_call(self, tool, **arguments):
        return ToolCall(tool, arguments, namespace="mcp__txfs")

    def make_read(self, name):
        return self.make_command(f"cat {name}")

    def make_subagent_call(self, prompt):
        return ToolCall("spawn_agent", {"message": prompt}, namespace="multi_agent_v1")


class GeminiCli(Program):
    name = "gemini"

    def configure(self):
        settings = {
            "security": {"auth": {"selectedType": "gemini-api-key"}},
            "general": {"enableAutoUpdate": False, "enableAutoUpdateNotification": False},
            "privacy": {"usageStatisticsEnabled": False},
            "telemetry": {"enabled": False},
        }
        write_files(self.home, {".gemini/settings.json": json.dumps(settings)})
        self.environment |= {
            "GOOGLE_GEMINI_BASE_URL": self.url,
            "GEMINI_API_KEY": "unused",
            "GEMINI_CLI_TRUST_WORKSPACE": "true",
        }

    def build_arguments(self, prompt, is_approved):
        return ["-m", "gemini-2.5-pro", "--approval-mode", "yolo" if is_approved else "default", "-p", prompt]

    def make_write(self, name, content):
        return ToolCall("write_file", {"file_path": name, "content": content})

    def make_read(self, name):
        return ToolCall("read_file", {"file_path": name})

    def make_command(self, command):
        return ToolCall("run_shell_command", {"command": command})

    def make_txfs_call(self, tool, **arguments):
        return ToolCall(f"mcp_txfs_{tool}", arguments)


class CopilotCli(Program):
    name = "copilot"

    def configure(self):
        write_files(self.home, {".copilot/config.json": json.dumps({"trustedFolders": [str(self.root)]})})
        self.environment |= {
            "COPILOT_OFFLINE": "true",
            "COPILOT_AUTO_UPDATE": "false",
            "COPILOT_PROVIDER_BASE_URL": self.url,
            "COPILOT_PROVIDER_TYPE": "anthropic",
            "COPILOT_PROVIDER_API_KEY": "unused",
            "COPILOT_MODEL": "claude-sonnet-4.5",
        }

    def build_arguments(self, prompt, is_approved):
        return ["-p", prompt, *(["--allow-all-tools"] if is_approved else [])]

    def make_write(self, name, content):
        return ToolCall("create", {"path": str(self.root / name), "file_text": content})

    def make_read(self, name):
        return ToolCall("view", {"path": str(self.root / name)})

    def make_command(self, command):
        return ToolCall("bash", {"command": command, "description": "Run"})

    def make_txfs_call(self, tool, **arguments):
        return ToolCall(f"txfs-{tool}", arguments)

    def make_subagent_call(self, prompt):
        arguments = {"name": "work", "description": "Work", "prompt": prompt, "agent_type": "general-purpose"}
        return ToolCall("task", arguments | {"mode": "background"})


class OpenCode(Program):
    name = "opencode"

    def configure(self):
        provider = {
            "npm": "@ai-sdk/anthropic",
            "options": {"baseURL": f"{self.url}/v1", "apiKey": "unused"},
            "models": {"model": {}},
        }
        config = {"model": "scripted/model", "provider": {"scripted": provider}, "share": "disabled"}
        self.environment |= {
            "OPENCODE_CONFIG_CONTENT": json.dumps(config),
            "OPENCODE_DISABLE_AUTOUPDATE": "1",
            "OPENCODE_DISABLE_DEFAULT_PLUGINS": "1",
            "OPENCODE_DISABLE_LSP_DOWNLOAD": "1",
            "OPENCODE_DISABLE_MODELS_FETCH": "1",
            "npm_config_offline": "true",  # It installs its plugin SDK at startup.
        }

    def build_arguments(self, prompt, is_approved):
        self.environment["OPENCODE_PERMISSION"] = json.dumps({"edit": "allow" if is_approved else "ask"})
        return ["run", prompt]

    def make_write(self, name, content):
        return ToolCall("write", {"filePath": str(self.root / name), "content": content})

    def make_read(self, name):
        return ToolCall("read", {"filePath": str(self.root / name)})

    def make_command(self, command):
        return ToolCall("bash", {"command": command, "description": "Run"})

    def make_txfs_call(self, tool, **arguments):
        return ToolCall(f"txfs_{tool}", arguments)

    def make_subagent_call(self, prompt):
        return ToolCall("task", {"description": "Work", "prompt": prompt, "subagent_type": "general"})


PROGRAMS = {program.name: program for program in (ClaudeCode, Codex, GeminiCli, CopilotCli, OpenCode)}
