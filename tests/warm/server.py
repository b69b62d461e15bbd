"""Spares new Python processes the seconds that importing the libraries takes.

A process that finds `sitecustomize.py` on its path sends its command, environment and open files
here, and waits while a fork of this process runs in its place. That holds for the processes that
it starts in turn, such as ranks. Only libraries are loaded here, so each fork imports the product.

The code in `WARM_PRELUDE` runs first in every such process, forked or not.
"""

import atexit
import fcntl
import gc
import json
import logging
import os
import runpy
import select
import signal
import socket
import sys
import threading
from contextlib import suppress
from importlib import import_module
from pathlib import Path

LIBRARIES = (
    "hydra",
    "lightning",
    "matplotlib.backends.backend_agg",
    "matplotlib.figure",
    "scipy.signal",
    "scipy.stats",
    "torch.utils.tensorboard",
)
READ_AT_IMPORT = "OMP_", "NUMBA_", "PYTHONIOENCODING"
"""A process whose variables of these prefixes differ from the server's does its own work."""


def load():
    gc.disable()
    sys.modules["triton"] = None  # Torch would import it before a test sets TRITON_INTERPRET.
    logging.disable()  # And it would say that Triton is missing.
    for name in LIBRARIES:
        import_module(name)
    logging.disable(logging.NOTSET)
    del sys.modules["triton"]
    import_module("numba").njit(lambda: 0)()  # Its first call loads most of it.
    gc.freeze()
    gc.enable()


def serve(listener):
    """Returns only in a fork, which then has the client's files. Gives what the client sent."""
    while sys.stdin not in select.select([listener, sys.stdin], [], [])[0]:  # Until pytest ends.
        client, _ = listener.accept()
        if not os.fork():
            listener.close()
            return attend(client)
        client.close()
        with suppress(ChildProcessError):
            while os.waitpid(-1, os.WNOHANG)[0]:
                pass
    sys.exit()


def attend(client):
    """Fork again, and tell the client how that fork ends, be it by a crash."""
    message, files, _, _ = socket.recv_fds(client, 1 << 20, 253)
    start, status = json.loads(message), None
    if settings(start["environment"]) == settings(os.environ):
        if not (fork := os.fork()):
            client.close()
            os.setsid()
            renumber(files, start["files"])
            return start
        threading.Thread(target=kill_with, args=(client, fork)).start()
        status = os.waitstatus_to_exitcode(os.waitpid(fork, 0)[1])
    with suppress(OSError):
        client.send(json.dumps(status).encode())
    os._exit(0)


def settings(environment):
    return {name: value for name, value in environment.items() if name.startswith(READ_AT_IMPORT)}


def kill_with(client, fork):
    client.recv(1)  # Returns if the client is killed.
    with suppress(ProcessLookupError):
        os.killpg(fork, signal.SIGKILL)


def renumber(files, numbers):
    aside = [fcntl.fcntl(file, fcntl.F_DUPFD, max(numbers) + 1) for file in files]
    for file in files:
        os.close(file)
    for file, number in zip(aside, numbers, strict=True):
        os.dup2(file, number)
        os.close(file)


def run(start):
    """What Python does with `-c CODE`, `-m MODULE` or a script."""
    os.chdir(start["folder"])
    os.umask(start["umask"])
    os.environ.clear()
    os.environ.update(start["environment"])
    sys.orig_argv, sys.argv, sys.path[:] = start["command"], start["argv"], start["path"]
    exec(os.environ.get("WARM_PRELUDE", ""), {})
    kind, target = sys.argv[0], sys.orig_argv[-len(sys.argv)]
    if not start["safe_path"]:
        sys.path.insert(0, {"-c": "", "-m": start["folder"]}.get(kind, str(Path(target).parent)))
    if kind == "-c":
        main = sys.modules["__main__"] = type(sys)("__main__")
        exec(target, vars(main))
    elif kind == "-m":
        runpy.run_module(target, run_name="__main__", alter_sys=True)
    else:
        runpy.run_path(target, run_name="__main__")


def main():
    status = 1

    @atexit.register  # Registered first, so run last. Unloading the libraries takes longer.
    def leave():
        if not sys.stdout.closed:
            sys.stdout.flush()
        os._exit(status)

    load()
    try:
        run(serve(socket.socket(fileno=int(sys.argv[1]))))
        status = 0
    except SystemExit as stop:
        if isinstance(stop.code, int | None):
            status = stop.code or 0
        raise


if __name__ == "__main__":
    main()
