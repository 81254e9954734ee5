"""Entry point of `txfs hook`: forward the event to the listener, or record it in this process.

The agent blocks on this process, so nothing else is imported while a listener is running.
"""

import _thread
import os
import sys
import time

from txfs.cli.hooks import channel

DEFAULT_IDLE_SECONDS = 900
MAX_EVENT_BYTES = 64 * 2**20
_DEFAULT_STORE = "~/.txfs"  # As in `txfs.core.options`, which is too slow to import.
NEUTRAL_REPLIES = {"gemini": "{}", "cursor": '{"continue": true}'}
"""The output that each client treats as a no-op. The other clients expect no output."""


class _HandlerPreloader:
    """Imports the fallback in a thread: that takes seconds under load, and the listener may still reply."""

    def __init__(self) -> None:
        self.import_lock = _thread.allocate_lock()
        self._has_started = False

    def poll_import(self) -> bool:
        """Start the import at the first call. Return whether it is in progress."""
        if not self._has_started:
            self._has_started = True
            self.import_lock.acquire()
            _thread.start_new_thread(self._import_handler, ())
        return self.import_lock.locked()

    def _import_handler(self) -> None:
        try:
            __import__("txfs.cli.hooks.handler")
        finally:
            self.import_lock.release()


def main(arguments: list[str]) -> None:
    """Handle one event. Never raises: clients may treat a non-zero exit status as a denied tool call."""
    positionals, options = _parse_arguments(arguments)
    # A hook and its listener create files only in the store, which other callers must be able to use.
    umask, output = os.umask(0o077), ""
    preloader = _HandlerPreloader()
    try:
        try:
            output = _deliver_event(positionals, options, preloader)
        finally:
            os.umask(umask)
            # Last, because the installed command line prints the reply itself if this process is killed.
            if reply := output or NEUTRAL_REPLIES.get(positionals[0]):
                os.write(1, reply.encode())
    except BaseException as error:
        if sys.stderr:
            print(f"txfs hook: {error}", file=sys.stderr)
    if preloader.import_lock.locked():
        os._exit(0)  # The interpreter must not be finalized under a running import.


def _read_event() -> bytes:
    """Read the event, then drain stdin so that the client does not get SIGPIPE."""
    if sys.stdin.isatty():
        raise ValueError("Expected a hook event on standard input. See txfs hook --help.")
    try:
        return sys.stdin.buffer.read(MAX_EVENT_BYTES + 1)
    finally:
        while sys.stdin.buffer.read(2**16):
            pass


def _parse_arguments(arguments: list[str]) -> tuple[list[str], dict[str, str]]:
    positionals, remaining = [], iter(arguments)
    options = {
        "store": os.environ.get("TXFS_STORE", ""),
        "config": os.environ.get("TXFS_CONFIG") or os.environ.get("WORKSPACE_MCP_CONFIG", ""),
    }
    for argument in remaining:
        if argument.startswith("-"):
            name, equals, value = argument.lstrip("-").partition("=")
            options[name] = value if equals else next(remaining, "")
        else:
            positionals.append(argument)
    return positionals or [""], options


def _deliver_event(positionals: list[str], options: dict[str, str], preloader: _HandlerPreloader) -> str:
    """Send a `HookMessage` to the listener, or record it here. Return the output for the client."""
    event = _read_event()
    flags = {name: _expand_path(path) for name in ("store", "config") if (path := options.pop(name))}
    idle_seconds = options.pop("idle") if options.get("idle", "").isdecimal() else DEFAULT_IDLE_SECONDS
    # Cursor sets this variable too. Gemini CLI and Codex start a hook in the project.
    project = os.environ.get("CLAUDE_PROJECT_DIR") if positionals[0] in ("claude", "cursor") else None
    message: dict[str, object] = {
        "client": positionals[0],
        "directories": list(map(_expand_path, positionals[1:])),
        "flags": flags,
        "project": project,
        "cwd": _get_cwd(),
        "event": event,
        "time_ns": time.time_ns(),
    }
    if options:
        message["error_message"] = f"Unknown option --{min(options)}. See txfs hook --help."
    elif len(event) > MAX_EVENT_BYTES:
        message |= {"event": b"", "error_message": "The event exceeds 64 MiB."}
    store = flags.get("store") or _expand_path(_DEFAULT_STORE)
    socket_path = channel.get_socket_path(store, flags.get("config", ""))
    try:
        output = channel.send_message(socket_path, message, on_delay=preloader.poll_import)
        if output is not None:
            return output
        with preloader.import_lock:
            from txfs.cli.hooks import spawn

        started = int(idle_seconds) > 0 and spawn.start_listener(socket_path, int(idle_seconds))
        # Among concurrent hooks, one starts the listener and the others connect to it.
        if not started and (output := channel.send_message(socket_path, message)) is not None:
            return output
    except TimeoutError:
        started, message["error_message"] = False, channel.TIMEOUT_MESSAGE
    from txfs.cli.hooks import handler

    try:
        return handler.record_without_listener(message)
    finally:
        if started:
            channel.send_message(socket_path, message | {"is_recorded": True}, wait=False)


def _expand_path(path: str) -> str:
    return os.path.abspath(os.path.expanduser(path))


def _get_cwd() -> str:
    try:
        return os.getcwd()
    except FileNotFoundError:  # The agent may have deleted the directory.
        return os.environ.get("PWD", os.sep)
