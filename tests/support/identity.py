"""An OpenID Connect provider on loopback, which signs in whoever `claims` names."""

import json
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlencode, urlsplit

from joserfc import jwt
from joserfc.jwk import KeySet, RSAKey

CLIENT = "backstay"
SIGN_IN = {"client_id": CLIENT, "client_secret": "planted", "cookie_secret": "planted" * 5}


class IdentityProvider:
    def __enter__(self):
        self.claims, self._key, owner = {}, RSAKey.generate_key(2048, auto_kid=True), self

        class Handler(BaseHTTPRequestHandler):
            def answer(self):
                self.rfile.read(int(self.headers.get("Content-Length", 0)))
                address = urlsplit(self.path)
                reply = owner._reply(address.path, dict(parse_qsl(address.query)))
                is_redirect = isinstance(reply, str)
                self.send_response(302 if is_redirect else 200)
                self.send_header(
                    *(("Location", reply) if is_redirect else ("Content-Type", "application/json"))
                )
                self.end_headers()
                self.wfile.write(json.dumps(reply).encode())

            do_GET = do_POST = answer  # noqa: N815

            def log_message(self, *_):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, args=[0.01], daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()

    def _reply(self, path, query):
        if path == "/authorize":
            self._nonce = query["nonce"]
            return f"{query['redirect_uri']}?{urlencode({'code': 'code', 'state': query['state']})}"
        if path == "/token":
            now = int(time.time())
            claims = {"iss": self.url, "aud": CLIENT, "sub": "1", "iat": now, "exp": now + 600}
            claims |= {"nonce": self._nonce, **self.claims}
            token = jwt.encode({"alg": "RS256", "kid": self._key.kid}, claims, self._key)
            return {"access_token": "access", "token_type": "Bearer", "id_token": token}
        if path == "/keys":
            return KeySet([self._key]).as_dict(private=False)
        return {
            "issuer": self.url,
            "authorization_endpoint": f"{self.url}/authorize",
            "token_endpoint": f"{self.url}/token",
            "jwks_uri": f"{self.url}/keys",
        }
