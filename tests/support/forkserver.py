"""A process that has loaded zerortt, and forks for each command, so that many short ones need not load it each.

It reads one JSON line for each command, and answers with the exit status and the standard error.
"""

import gc
import json
import os
import sys
import tempfile

import zerortt.engine.campaign
import zerortt.scanners.studies  # noqa: F401
from zerortt.cli import main
from zerortt.net import runclock
from zerortt.store.tables import TABLES


def run(arguments, environment):
    with tempfile.TemporaryFile("w+") as errors:
        if not (pid := os.fork()):
            os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
            os.dup2(errors.fileno(), 2)
            os.environ.update(environment)
            sys.argv[1:] = arguments
            runclock.use(runclock.by_wall_clock())  # as a new process does on import
            main()  # It exits.
        status = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
        errors.seek(0)
        return status, errors.read()


if __name__ == "__main__":
    dict(TABLES)
    gc.freeze()
    while line := sys.stdin.readline():
        print(json.dumps(run(*json.loads(line))), flush=True)
