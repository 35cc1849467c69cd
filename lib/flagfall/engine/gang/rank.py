"""One rank of a gang, as its own process: `python -m flagfall.engine.gang.rank`.

It reads its work and later messages from standard input, and ends when that closes.
"""

import os
import pickle
import sys
import time
import traceback
from collections.abc import Callable
from dataclasses import dataclass
from pkgutil import resolve_name
from queue import SimpleQueue
from threading import Thread
from typing import Any, Literal, NoReturn

from flagfall.engine.worker_slots import LOOPBACK
from flagfall.errors import UserError

# From a rank to the driver: the kind of message, and its value. An error's value is (time, exception).
Message = tuple[Literal["event", "share", "result", "error"], Any]

STDOUT = 1
STDERR = 2
LINGER_SECONDS = 60  # a rank that exited would count as lost, so it waits to be stopped


@dataclass
class Rank:
    """What a rank's entry point is given, beside its payload.

    Attributes:
        index: This rank's number, from 0.
        count: How many ranks the gang has.
        threads: How many threads this rank may use.
        host: The IP address at which the other ranks can reach this one.
        gpu: The index of this rank's GPU, or None on the CPU.
        memory: How many bytes this rank may use, or 0 if there is no limit.
        send: Sends a message to the driver.
        receive: Waits for the next value from the driver.
    """

    index: int = 0
    count: int = 1
    threads: int = 1
    host: str = LOOPBACK
    gpu: int | None = None
    memory: int = 0
    send: Callable[[Message], None] = lambda message: None
    receive: Callable[[], Any] = lambda: None

    def report(self, event: Any) -> None:
        """Pass an `event` to the job's listener."""
        self.send(("event", event))

    def share(self, value: Any) -> Any:
        """Broadcast: every rank calls this, and gets the `value` that rank 0 gave."""
        if self.index > 0:
            return self.receive()
        self.send(("share", value))
        return value


def _main() -> NoReturn:
    send = _take_over_stdout()
    inbox: SimpleQueue[Any] = SimpleQueue()
    Thread(target=_read_stdin, args=(inbox,), daemon=True).start()
    try:
        import_path, entry, settings, payload = inbox.get()
        sys.path[:] = import_path
        rank = Rank(**settings, send=send, receive=inbox.get)
        result = resolve_name(entry)(rank, pickle.loads(payload))
        send(("result", result))
        inbox.get()  # wait to be stopped, since the other ranks may still need this one's sockets
    except (UserError, OSError) as error:
        send(("error", (time.time(), error)))
    except Exception:
        failure = RuntimeError(f"Rank {settings['index']} failed.\n{traceback.format_exc()}")
        send(("error", (time.time(), failure)))
    time.sleep(LINGER_SECONDS)
    os._exit(1)


def _take_over_stdout() -> Callable[[Message], None]:
    """Returns a function that sends a message on standard output. What libraries print there goes to the log."""
    pipe = os.fdopen(os.dup(STDOUT), "wb")
    os.dup2(STDERR, STDOUT)

    def send(message: Message) -> None:
        pickle.dump(message, pipe)
        pipe.flush()

    return send


def _read_stdin(inbox: SimpleQueue[Any]) -> NoReturn:
    """Queue the values that arrive. When the pipe closes, the supervisor is gone, and this process ends."""
    try:
        while True:
            inbox.put(pickle.load(sys.stdin.buffer))
    finally:
        os._exit(1)


if __name__ == "__main__":
    _main()
