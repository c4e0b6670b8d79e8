"""Running a coroutine from ordinary code, also inside a notebook whose own loop is running."""

import asyncio
import gc
import threading
from collections.abc import Callable, Coroutine
from contextlib import suppress
from typing import Any, TypeVar

import uvloop

from zerortt.net import clock

T = TypeVar("T")

# Thousands of connections are alive at once. By default the collector walks them all again and again.
_RARE_COLLECTIONS = (30_000, 2, 2)


def run_blocking(start: Callable[[], Coroutine[Any, Any, T]]) -> T:
    """Run a coroutine on uvloop in a separate thread. Ctrl-C cancels it and waits for its cleanup."""
    loop = uvloop.new_event_loop()
    loop.call_soon(clock.start_heartbeat)
    task = loop.create_task(start())
    over = threading.Event()

    def work() -> None:
        usual = gc.get_threshold()
        gc.set_threshold(*_RARE_COLLECTIONS)
        try:
            loop.run_until_complete(asyncio.wait([task]))
            loop.run_until_complete(loop.shutdown_asyncgens())
            loop.run_until_complete(loop.shutdown_default_executor())
        finally:
            gc.set_threshold(*usual)
            loop.close()
            over.set()

    threading.Thread(target=work, name="zerortt", daemon=True).start()
    try:
        while not over.wait(0.2):
            pass
    except KeyboardInterrupt:
        with suppress(RuntimeError):
            loop.call_soon_threadsafe(task.cancel)
        over.wait()
        raise
    try:
        return task.result()
    except ExceptionGroup as group:
        first: BaseException = group
        while isinstance(first, BaseExceptionGroup):
            first = first.exceptions[0]
        raise first from None
