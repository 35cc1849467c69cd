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
from typing import Any, NoReturn

from flagfall.errors import UserError

Message = tuple[str, Any]


@dataclass
class Rank:
    """What a rank's entry point is given, beside its payload."""

    index: int = 0
    count: int = 1
    threads: int = 1
    host: str = "127.0.0.1"
    gpu: int | None = None
    memory: int = 0  # the bytes that it may use; 0 if no limit is set
    send: Callable[[Message], None] = lambda message: None
    receive: Callable[[], Any] = lambda: None

    def report(self, event: Any) -> None:
        """Pass an event to the job's listener."""
        self.send(("event", event))

    def share(self, value: Any) -> Any:
        """Every rank calls this, and gets rank 0's value."""
        if self.index:
            return self.receive()
        self.send(("share", value))
        return value


def main() -> NoReturn:
    # Standard output carries messages, so what a library prints there goes to the log instead.
    messages = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    inbox: SimpleQueue[Any] = SimpleQueue()

    def send(message: Message) -> None:
        pickle.dump(message, messages)
        messages.flush()

    def listen() -> None:
        try:
            while True:
                inbox.put(pickle.load(sys.stdin.buffer))
        finally:
            os._exit(1)

    Thread(target=listen, daemon=True).start()
    try:
        sys.path[:], entry, settings, payload = inbox.get()
        rank = Rank(**settings, send=send, receive=inbox.get)
        send(("result", resolve_name(entry)(rank, pickle.loads(payload))))
        inbox.get()  # the others may still need this rank's sockets
    except (UserError, OSError) as error:
        send(("error", (time.time(), error)))
    except Exception:
        failure = RuntimeError(f"Rank {settings['index']} failed.\n{traceback.format_exc()}")
        send(("error", (time.time(), failure)))
    time.sleep(60)
    os._exit(1)


if __name__ == "__main__":
    main()
