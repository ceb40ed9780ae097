"""A webhook and a mail server on loopback."""

from email import message_from_bytes, policy

from aiosmtpd.controller import Controller

from backstay.tools.system.programs import free_port
from tests.support.http_server import LoopbackServer


class Webhook(LoopbackServer):
    def __init__(self):
        self.received = []
        self.broken = set()

    def channel(self, name):
        return f"{self.url.replace('http', 'json')}/{name}"

    def handle(self, method, path, headers, body):
        name = path.strip("/")
        if name in self.broken:
            return 500, {}
        self.received.append((name, body))
        return 200, b"ok"

    def told(self):
        """Each message's channel, and the first word of its title."""
        return [(name, body["title"].split()[0]) for name, body in self.received]


class MailServer:
    def __enter__(self):
        self.received = []
        self._controller = Controller(self, "127.0.0.1", free_port(), server_hostname="localhost")
        self._controller.start()
        self.url = f"mailto://127.0.0.1:{self._controller.port}?from=backstay@example.com"
        return self

    def __exit__(self, *_):
        self._controller.stop()

    async def handle_DATA(self, server, session, envelope):  # noqa: N802
        message = message_from_bytes(envelope.content, policy=policy.default)
        self.received.append((envelope.rcpt_tos, message))
        return "250 OK"
