"""A webhook on loopback, so that the demo's notifications have somewhere to go."""

import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer


class Inbox(HTTPServer):
    """Listens until the end of its `with` block."""

    def __init__(self) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        # The recipient and the text of each.
        self.messages: list[tuple[str, str]] = []
        threading.Thread(target=self.serve_forever, args=[0.05], daemon=True).start()

    def __exit__(self, *_: object) -> None:
        self.shutdown()
        self.server_close()

    def channel(self, recipient: str) -> str:
        return f"json://127.0.0.1:{self.server_port}/{recipient}"


class _Handler(BaseHTTPRequestHandler):
    server: Inbox

    def do_POST(self) -> None:
        message = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.messages.append((self.path[1:], f"{message['title']}\n{message['message']}"))
        self.send_response(200)
        self.end_headers()

    def log_message(self, *_: object) -> None:
        pass
