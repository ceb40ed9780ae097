"""Imports some libraries once, and then forks a Python process for each request.

`warm_starts.py` is its client. It also runs in dbt's environment, so it needs only Python itself.
"""

import gc
import json
import os
import runpy
import socket
import sys
import tempfile
import time


def serve(line):
    """Returns only in a new process, with the request and the three streams that it is for."""
    while True:
        message, streams, *_ = socket.recv_fds(line, 2**20, 3)
        if not message:
            sys.exit()
        # The process in the middle ends at once, so that the client adopts the new one.
        if not (middle := os.fork()):
            middle = os.getpid()
            if os.fork():
                os._exit(0)
            while os.getppid() == middle:
                os.sched_yield()
            return json.loads(message), streams
        os.waitpid(middle, 0)
        for stream in streams:
            os.close(stream)


def take_over(request, streams):
    """Gives this process what `subprocess` and Python's start would have given a new one."""
    for number, stream in enumerate(streams):
        os.dup2(stream, number)
        os.close(stream)
    if request["own_session"]:
        os.setsid()
    os.chdir(request["folder"])
    os.environ.clear()
    os.environ.update(request["environment"])
    time.tzset()
    if not os.environ.get("PYTHONUNBUFFERED"):
        sys.stdout = os.fdopen(1, "w", closefd=False)
    sys.path[:0] = filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep))
    tempfile.tempdir = None


def run(words):
    match words:
        case ["-P", "-m", module, *rest] | ["-m", module, *rest]:
            sys.argv[1:] = rest
            runpy.run_module(module, run_name="__main__", alter_sys=True)
        case ["-c", code, *rest]:
            sys.argv[:] = ["-c", *rest]
            exec(code, {"__name__": "__main__"})
        case [script, *rest]:
            sys.argv[1:] = rest
            runpy.run_path(script, run_name="__main__")


def main():
    descriptor, preparation = sys.argv[1:]
    gc.disable()
    exec(preparation, {})
    gc.freeze()
    gc.enable()
    with socket.socket(fileno=int(descriptor)) as line:
        request, streams = serve(line)
        take_over(request, streams)
        line.send(str(os.getpid()).encode())
    run(request["words"])


if __name__ == "__main__":
    main()
