"""Python loads this as it starts, in the tests that take the `warm` fixture. See `server.py`."""

import json
import os
import signal
import socket
import sys
from pathlib import Path


def hand_over(address):
    """Have the server do this process's work, and end as that ends. Returns if it declines."""
    with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as server:
        server.connect(address)
        # The listing names its own descriptor, which is closed by the time it is looked at.
        files = [int(each.name) for each in Path("/proc/self/fd").iterdir() if each.exists()]
        files.remove(server.fileno())
        start = {
            "command": sys.orig_argv,
            "argv": sys.argv,
            "path": sys.path,
            "safe_path": sys.flags.safe_path,
            "environment": dict(os.environ),
            "folder": str(Path.cwd()),
            "umask": os.umask(0),
            "files": files,
        }
        os.umask(start["umask"])
        socket.send_fds(server, [json.dumps(start).encode()], files)
        status = json.loads(server.recv(16))
        server.recv(1)  # Until it hangs up, and no longer takes our end for a kill.
    if status is None:
        return
    if status < 0:
        signal.raise_signal(-status)
    os._exit(status)


# Submitit's controller must keep its process id, which names the job.
if "WARM_SERVER" in os.environ and "submitit.local._local" not in sys.orig_argv:
    hand_over(os.environ["WARM_SERVER"])
exec(os.environ.get("WARM_PRELUDE", ""), {})
