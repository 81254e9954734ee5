"""Run `txfs` commands by forking a process that has already imported txfs.

The transcripts run dozens of commands, and imports would take about 90% of their time.
`fork_server.py serve FD` is the server. `fork_server.py FD ARGUMENT...` sends it one command line, with the
standard streams, working directory and environment, and exits with the command's status.
"""

import json
import os
import socket
import sys


def send_command(control_socket, arguments):
    local_socket, remote_socket = socket.socketpair()
    with remote_socket:
        socket.send_fds(control_socket, [b"!"], [0, 1, 2, remote_socket.fileno()])
    local_socket.sendall(json.dumps([arguments, os.getcwd(), dict(os.environ)]).encode() + b"\n")
    return int(local_socket.recv(16) or 70)


def serve_commands(control_socket):
    import importlib
    import signal

    from txfs.tools import registry

    registry.load_tools()
    for module in ("chardet", "txfs.cli.app", "txfs.core.config.validation", "txfs.workspace"):
        importlib.import_module(module)
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    while descriptors := socket.recv_fds(control_socket, 1, 4)[1]:
        if not os.fork():
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
            _run_command(*descriptors)
        for descriptor in descriptors:
            os.close(descriptor)


def _run_command(*descriptors):
    from txfs.__main__ import main

    *streams, reply_descriptor = descriptors
    for target_descriptor, stream in enumerate(streams):
        os.dup2(stream, target_descriptor)
    with open(reply_descriptor, "rb", closefd=False) as request:
        sys.argv[1:], directory, environment = json.loads(request.readline())
    os.chdir(directory)
    os.environ.clear()
    os.environ.update(environment)
    try:
        main()
    except SystemExit as system_exit:
        sys.stdout.flush()
        os.write(reply_descriptor, b"%d" % (system_exit.code or 0))
        os._exit(0)


if __name__ == "__main__":
    if sys.argv[1] == "serve":
        serve_commands(socket.socket(fileno=int(sys.argv[2])))
    else:
        sys.exit(send_command(socket.socket(fileno=int(sys.argv[1])), sys.argv[2:]))
