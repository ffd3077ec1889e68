"""Imports torch once, and forks a job for each request on its input. It answers with the pid."""

import json
import os
import runpy
import sys

import torch.distributed.pipelining  # noqa: F401


def become(request):
    os.chdir(request["folder"])
    os.environ.update(request["environment"])
    log = os.open("log", os.O_WRONLY | os.O_APPEND | os.O_CREAT)
    os.write(1, b"%d\n" % os.getpid())
    os.dup2(os.pipe()[0], 0)  # An input that stays open and silent, as a terminal's would.
    os.dup2(log, 1)
    os.dup2(log, 2)
    sys.argv = request["arguments"]
    runpy.run_path(os.path.abspath(sys.argv[0]), run_name="__main__")


for line in sys.stdin:
    if child := os.fork():
        os.waitpid(child, 0)
    elif os.fork():
        os._exit(0)  # An orphan is a job of its own, with this process no part of it.
    else:
        become(json.loads(line))
        break
