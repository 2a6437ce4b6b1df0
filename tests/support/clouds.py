"""Loopback stand-ins for the clouds: their token servers, and what their model endpoints refuse."""

import base64
import json
import os
import re
import ssl
import threading
import time
from datetime import UTC, datetime
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, unquote

import trustme
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa

from tests.support.upstream import Send, Upstream, _Handler, error

VERTEX = "/v1/projects/p/locations/global"
_UNKNOWN_OPERATION = (
    b'{"Output":{"__type":"com.amazon.coral.service#UnknownOperationException"},"Version":"1.0"}'
)
_RAW_PREDICT = re.compile(
    rf"{VERTEX}/publishers/anthropic/models/([^/:?]+):(rawPredict|streamRawPredict)"
)
_USUAL = ("/anthropic/v1/messages", "/openai/v1/chat/completions", "/openai/v1/responses")
_PATHS = {
    "aws": _USUAL,
    "azure": (*_USUAL, "/openai/v1/embeddings"),
    "google": (f"{VERTEX}/endpoints/openapi/chat/completions",),
}


class _TokenHandler(BaseHTTPRequestHandler):
    def log_message(self, *args):
        pass

    def do_GET(self):
        self.rfile.read(int(self.headers["content-length"] or 0))
        issuer, path = self.server.issuer, self.path.partition("?")[0]
        if path == "/adfs/.well-known/openid-configuration":
            urls = {
                f"{n}_endpoint": f"{issuer.secure_url}/adfs/{n}" for n in ("authorization", "token")
            }
            return self._reply(200, urls)
        cloud = {"/aws": "aws", "/google": "google", "/adfs/token": "azure"}.get(path)
        if not cloud:
            issuer.strays.append(self.path)
        if not cloud or issuer.is_down:
            return self._reply(400, {"error": "invalid_grant", "error_description": "Not today."})
        token, expiry = issuer.issue(cloud)
        if cloud != "aws":
            return self._reply(200, {"access_token": token, "expires_in": issuer.life})
        ends = datetime.fromtimestamp(expiry, UTC).isoformat()
        keys = {"AccessKeyId": "ASIADUMMY", "SecretAccessKey": "dummy"}
        return self._reply(200, keys | {"Token": token, "Expiration": ends})

    do_POST = do_CONNECT = do_PUT = do_GET

    def _reply(self, status, value):
        body = json.dumps(value).encode()
        self.send_response(status)
        self.send_header("content-type", "application/json")
        self.send_header("content-length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


class Issuer:
    """The three token servers. As the proxy too, it catches a call to any other address."""

    def __init__(self, folder):
        self.life, self.is_down = 3600, False
        self.expiries, self.strays = {}, []
        authority, tls = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        authority.issue_cert("127.0.0.1").configure_cert(tls)
        authority.cert_pem.write_to_path(folder / "ca.pem")
        self._servers = [ThreadingHTTPServer(("127.0.0.1", 0), _TokenHandler) for _ in range(2)]
        plain, secure = self._servers
        secure.socket = tls.wrap_socket(secure.socket, server_side=True)
        url = f"http://127.0.0.1:{plain.server_port}"
        self.secure_url = f"https://127.0.0.1:{secure.server_port}"
        for server in self._servers:
            server.issuer = self
            threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        key = rsa.generate_private_key(65537, 2048).private_bytes(
            serialization.Encoding.PEM,
            serialization.PrivateFormat.PKCS8,
            serialization.NoEncryption(),
        )
        account = {
            "type": "service_account",
            "project_id": "p",
            "client_email": "dummy@p.example",
            "private_key": key.decode(),
            "token_uri": f"{url}/google",
        }
        (folder / "google.json").write_text(json.dumps(account))
        proxies = {"http_proxy": url, "https_proxy": url, "no_proxy": "127.0.0.1"}
        self.environment = {
            **proxies,
            **{name.upper(): value for name, value in proxies.items()},
            "REQUESTS_CA_BUNDLE": str(folder / "ca.pem"),
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_CONFIG_FILE": os.devnull,
            "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
            "BOTO_CONFIG": os.devnull,
            "AWS_CONTAINER_CREDENTIALS_FULL_URI": f"{url}/aws",
            "AWS_DEFAULT_REGION": "eu-west-1",
            "GOOGLE_APPLICATION_CREDENTIALS": str(folder / "google.json"),
            "NO_GCE_CHECK": "true",
            "AZURE_TOKEN_CREDENTIALS": "EnvironmentCredential",
            "AZURE_AUTHORITY_HOST": self.secure_url,
            "AZURE_TENANT_ID": "adfs",  # for which MSAL skips instance discovery
            "AZURE_CLIENT_ID": "dummy",
            "AZURE_CLIENT_SECRET": "dummy",
        }

    def issue(self, cloud):
        token, expiry = f"{cloud}-token-{os.urandom(6).hex()}", time.time() + self.life
        self.expiries[token] = expiry
        return token, expiry

    def expiry(self, sent):
        """Of a token as an upstream gets it; 0 if it is not one of these."""
        if signed := signed_query(sent):
            sent = signed["X-Amz-Security-Token"]
        return self.expiries.get(sent, 0)

    def revoke_all(self):
        self.expiries = dict.fromkeys(self.expiries, 0)

    def stop(self):
        for server in self._servers:
            server.shutdown()
            server.server_close()


def signed_query(token):
    """What an AWS token holds."""
    encoded = token.partition("-api-key-")[2]
    query = base64.b64decode(encoded).decode().partition("?")[2]
    return {name: values[0] for name, values in parse_qs(query).items()}


class _CloudHandler(_Handler):
    def do_GET(self):
        self._perform(self._denial() or self._no_such_path())

    def _denial(self):
        server, is_messages = self.server, bool(self.headers["anthropic-version"])
        sent = [name for name in ("authorization", "x-api-key", "api-key") if self.headers[name]]
        wanted = "x-api-key" if server.cloud == "aws" and is_messages else "authorization"
        if sent != [wanted] or len(self.headers.get_all(wanted)) > 1:
            return error(401, f"Send only {wanted}.")
        self.token = self.headers[wanted].removeprefix("Bearer ")
        if server.issuer.expiry(self.token) <= time.time() or server.denies_all:
            server.denied += [self.token] * (self.command == "POST")
            return error(403 if server.cloud == "aws" else 401, f"Expired: {self.token}")
        return None

    def _no_such_path(self):
        return Send([_UNKNOWN_OPERATION]) if self.server.cloud == "aws" else error(404, "No path.")

    def _answer(self, body):
        server, path = self.server, self.path.partition("?")[0]
        reply = self._denial()
        if not reply:
            server.calls.append((self.path, self.token, dict(body)))
            if server.cloud == "google" and (found := _RAW_PREDICT.fullmatch(path)):
                reply = self._raw_predict(unquote(found[1]), found[2], body)
            elif path not in _PATHS[server.cloud]:
                reply = self._no_such_path()
            elif not body:
                reply = error(400, "model: Field required")
            else:
                self.path = "/v1" + re.search(r"(/chat)?/\w+$", path)[0]
                reply = _beyond_bedrock(body) if server.cloud == "aws" else None
        return self._perform(reply) if reply else super()._answer(body)

    def _raw_predict(self, model, method, body):
        if body.pop("anthropic_version", None) not in ("vertex-2023-10-16", "2026-10-21"):
            return error(400, "anthropic_version: Field required")
        if model == "count-tokens":
            is_valid = "model" in body and "max_tokens" not in body
            return Send([b'{"input_tokens": 4242}']) if is_valid else error(400, "Cannot count.")
        if "model" in body:
            return error(400, "model: Extra inputs are not permitted")
        if bool(body.get("stream")) != (method == "streamRawPredict"):
            return error(400, "stream does not match the method")
        self.path, body["model"] = "/v1/messages", model
        return None


def _beyond_bedrock(body):
    is_strict = any(tool.get("strict") for tool in body.get("tools", []))
    if "opus-4-7" in body["model"] and (is_strict or "format" in body.get("output_config", {})):
        return error(400, "Extra inputs are not permitted")
    return None


class Cloud(Upstream):
    """One cloud's model endpoints. `calls` has the path, token and body of each that it let in."""

    def __init__(self, cloud, issuer):
        self.cloud, self.issuer = cloud, issuer
        super().__init__()
        self.RequestHandlerClass = _CloudHandler
        self.origin = self.url.removesuffix("/v1")

    def reset(self):
        super().reset()
        self.calls, self.denied, self.denies_all = [], [], False
