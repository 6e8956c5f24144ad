"""Runs a rank with its PMI-1 socket relayed, and prints what it asked of the launcher as JSON."""

import json
import os
import socket
import subprocess
import sys
from collections import Counter


def main() -> int:
    launcher = socket.socket(fileno=int(os.environ["PMI_FD"])).makefile("rwb")
    near, far = socket.socketpair()
    os.set_inheritable(far.fileno(), True)
    variables = {**os.environ, "PMI_FD": str(far.fileno())}
    program = subprocess.Popen(sys.argv[1:], env=variables, close_fds=False)
    far.close()
    counts: Counter[str] = Counter()
    for request in near.makefile("rb"):
        launcher.write(request)
        launcher.flush()
        answer = launcher.readline()
        near.sendall(answer)
        counts[request.split()[0].decode().removeprefix("cmd=")] += 1
        counts["bytes"] += len(request) + len(answer)
    print(json.dumps({"rank": int(os.environ["PMI_RANK"]), **counts}))
    return program.wait()


if __name__ == "__main__":
    sys.exit(main())
