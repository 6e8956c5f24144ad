"""Runs a rank with its PMI-1 socket relayed, and prints what it asked of the launcher as JSON.

With LATE_ANSWERS=SECONDS, rank 1 gets each value and the end of each barrier that much later.
"""

import json
import os
import socket
import subprocess
import sys
import time
from collections import Counter


def main() -> int:
    launcher = socket.socket(fileno=int(os.environ["PMI_FD"])).makefile("rwb")
    near, far = socket.socketpair()
    os.set_inheritable(far.fileno(), True)
    variables = {**os.environ, "PMI_FD": str(far.fileno())}
    program = subprocess.Popen(sys.argv[1:], env=variables, close_fds=False)
    far.close()
    counts: Counter[str] = Counter()
    delay = float(os.environ.get("LATE_ANSWERS", 0)) if os.environ["PMI_RANK"] == "1" else 0
    for request in near.makefile("rb"):
        launcher.write(request)
        launcher.flush()
        answer = launcher.readline()
        if request.startswith((b"cmd=barrier_in", b"cmd=get ")):
            time.sleep(delay)
        near.sendall(answer)
        counts[request.split()[0].decode().removeprefix("cmd=")] += 1
        counts["bytes"] += len(request) + len(answer)
    print(json.dumps({"rank": int(os.environ["PMI_RANK"]), **counts}))
    return program.wait()


if __name__ == "__main__":
    sys.exit(main())
