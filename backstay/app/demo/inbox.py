"""A webhook on loopback, so that the demo's notifications have somewhere to go."""

import json
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, HTTPServer


@dataclass
class Inbox:
    port: int = 0
    # Each with its recipient.
    messages: list[tuple[str, str]] = field(default_factory=list)

    def channel(self, recipient: str) -> str:
        return f"json://127.0.0.1:{self.port}/{recipient}"


@contextmanager
def open_inbox() -> Iterator[Inbox]:
    inbox = Inbox()

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self) -> None:
            message = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            inbox.messages.append((self.path[1:], f"{message['title']}\n{message['message']}"))
            self.send_response(200)
            self.end_headers()

        def log_message(self, *_: object) -> None:
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        inbox.port = server.server_port
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield inbox
        finally:
            server.shutdown()
