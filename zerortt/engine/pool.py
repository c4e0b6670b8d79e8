"""Workers in processes on this machine. One ends with its pipe, so also when the coordinator is killed."""

import os
import pickle
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

from zerortt.engine.worker import Hand, Kit, Orders, Report
from zerortt.engine.workers import WorkerLost

# Not multiprocessing: without fork it imports the user's script again, and fork is unsafe beside threads.
_COMMAND = f"import sys; sys.path.insert(0, {str(Path(__file__).parents[2])!r}); from {__name__} import serve; serve()"


class Process:
    def __init__(self, _: int, kit: Kit) -> None:
        # In a session of its own, so that Ctrl-C reaches only the coordinator, which then stops it in order.
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-c", _COMMAND],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            start_new_session=True,
        )
        self._kit: Kit | None = kit

    def exchange(self, orders: Orders) -> Report:
        there, back = self._process.stdin, self._process.stdout
        assert there
        assert back
        try:
            there.write(pickle.dumps((self._kit, orders), pickle.HIGHEST_PROTOCOL))
            there.flush()
            self._kit = None
            report: Report = pickle.load(back)
        except (OSError, EOFError, ValueError, pickle.UnpicklingError):
            raise WorkerLost(f"process {self._process.pid} ended") from None
        return report

    def dismiss(self) -> None:
        self._process.kill()
        self._process.wait()
        for pipe in filter(None, (self._process.stdin, self._process.stdout)):
            with suppress(OSError):
                pipe.close()


def serve() -> None:
    # A shutdown sends SIGTERM to every process. The coordinator needs our last report, and then stops us.
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    back, hand = os.fdopen(os.dup(1), "wb"), None
    os.dup2(2, 1)
    with suppress(EOFError, OSError, pickle.UnpicklingError):
        while not hand or hand.is_alive:
            kit, orders = pickle.load(sys.stdin.buffer)
            hand = hand or Hand(kit)
            back.write(pickle.dumps(hand.exchange(orders), pickle.HIGHEST_PROTOCOL))
            back.flush()
    os._exit(0)
