"""A scripted provider on loopback: HTTP/1.1, and with a certificate also TLS and HTTP/2."""

import contextlib
import json
import socket
import ssl
import threading
import time
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime, timedelta
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import h2.config
import h2.connection
import h2.errors
import h2.events
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from . import replies

ABORT = replies.RESET
UNTIL_LEFT = object()  # Stays silent until the other side gives up.


@dataclass
class Received:
    path: str
    headers: dict
    body: bytes
    version: str

    @property
    def json(self):
        return json.loads(self.body)


@dataclass
class Response:
    steps: object  # Bytes to send, seconds to wait, a threading.Event to wait for, ABORT or UNTIL_LEFT.
    headers: dict = field(default_factory=lambda: {"content-type": "text/event-stream"})
    status: int = 200


def respond(received, answer):
    """The answer in the format that the request asks for."""
    if isinstance(answer, replies.Refused):
        headers = {"content-type": "application/json", "content-length": str(len(answer.body))}
        return Response([answer.body], headers | answer.headers, answer.status)
    ends = {"completions": "chat", "messages": "anthropic", "responses": "responses", "chat": "ollama"}
    api = ends.get(received.path.partition("?")[0].rpartition("/")[2], "gemini")
    stream = ":stream" in received.path if api == "gemini" else received.json.get("stream", api == "ollama")
    chunks = replies.chunks(api, answer, stream)
    if stream:
        return Response(chunks, {"content-type": "application/x-ndjson" if api == "ollama" else "text/event-stream"})
    return Response(chunks, {"content-type": "application/json", "content-length": str(len(chunks[0]))})


def _played(steps):
    for step in steps:
        if isinstance(step, threading.Event):
            if not step.wait(20):
                yield ABORT
        elif isinstance(step, float):
            time.sleep(step)
        else:
            yield step


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        with contextlib.suppress(OSError):
            if isinstance(self.request, ssl.SSLSocket):
                self.request.do_handshake()
                if self.request.selected_alpn_protocol() == "h2":
                    self._handle_h2()
                    return
            super().handle()

    def do_POST(self):
        body = self.rfile.read(int(self.headers.get("content-length", 0)))
        headers = {name.lower(): value for name, value in self.headers.items()}
        response = self.server.answer(Received(self.path, headers, body, "HTTP/1.1"))
        is_chunked = "content-length" not in response.headers
        self.send_response(response.status)
        for name, value in (response.headers | ({"transfer-encoding": "chunked"} if is_chunked else {})).items():
            self.send_header(name, value)
        self.end_headers()
        for step in _played(response.steps):
            if step is ABORT:
                self.close_connection = True
                self.request.shutdown(socket.SHUT_RDWR)
                return
            if step is UNTIL_LEFT:
                self.close_connection = True
                with contextlib.suppress(OSError):
                    self.request.recv(1)
                self.server.was_left.set()
                return
            self.wfile.write(b"%x\r\n%b\r\n" % (len(step), step) if is_chunked else step)
        self.wfile.write(b"0\r\n\r\n" * is_chunked)

    do_GET = do_POST

    def _handle_h2(self):
        connection = h2.connection.H2Connection(h2.config.H2Configuration(client_side=False, header_encoding="utf-8"))
        connection.initiate_connection()
        headers, body = {}, b""
        while data := self.request.recv(65536):
            for event in connection.receive_data(data):
                if isinstance(event, h2.events.RequestReceived):
                    headers, body = dict(event.headers), b""
                elif isinstance(event, h2.events.DataReceived):
                    body += event.data
                    connection.acknowledge_received_data(event.flow_controlled_length, event.stream_id)
                elif isinstance(event, h2.events.StreamEnded):
                    response = self.server.answer(Received(headers[":path"], headers, body, "HTTP/2"))
                    connection.send_headers(
                        event.stream_id, [(":status", str(response.status)), *response.headers.items()]
                    )
                    self._send_h2(connection, event.stream_id, response.steps)
                elif isinstance(event, h2.events.StreamReset):
                    self.server.was_left.set()
            self.request.sendall(connection.data_to_send())

    def _send_h2(self, connection, stream_id, steps):
        self.request.sendall(connection.data_to_send())
        for step in _played(steps):
            if step is ABORT:
                connection.reset_stream(stream_id, h2.errors.ErrorCodes.INTERNAL_ERROR)
                return
            if step is UNTIL_LEFT:
                return
            connection.send_data(stream_id, step)
            self.request.sendall(connection.data_to_send())
        connection.end_stream(stream_id)

    def log_message(self, *_):
        pass


class Provider(ThreadingHTTPServer):
    """`script` is an Answer, a Refused, a Response, or a function from the request to one of these."""

    request_queue_size = 512

    def __init__(self, certificate=None, protocols=("h2", "http/1.1"), port=0, host="127.0.0.1"):
        super().__init__((host, port), _Handler)
        self.script = replies.Answer("Hello.")
        self.received = []
        self.was_left = threading.Event()
        self.url = f"{'https' if certificate else 'http'}://127.0.0.1:{self.server_port}"
        if certificate:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(certificate)
            context.set_alpn_protocols(protocols)
            self.socket = context.wrap_socket(self.socket, server_side=True, do_handshake_on_connect=False)
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()

    def answer_in_turn(self, *script):
        """The last answer is given from then on."""
        self.received = []
        self.script = lambda _: script[min(len(self.received), len(script)) - 1]

    def answer(self, received):
        self.received.append(received)
        script = self.script(received) if callable(self.script) else self.script
        if isinstance(script, replies.Answer):
            script = replace(script, number=len(self.received))
        return script if isinstance(script, Response) else respond(received, script)

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


def write_certificate(path, names, signed_by=None):
    """A server's key and certificate in one file, signed by the key and certificate in `signed_by`, or by itself."""
    key = ec.generate_private_key(ec.SECP256R1())
    signer, subject = key, x509.Name([x509.NameAttribute(x509.NameOID.ORGANIZATION_NAME, path.stem)])
    issuer, now = subject, datetime.now(UTC)
    if signed_by:
        signer = serialization.load_pem_private_key(signed_by.read_bytes(), None)
        issuer = x509.load_pem_x509_certificate(signed_by.read_bytes()).subject
    certificate = (
        x509.CertificateBuilder(issuer, subject, key.public_key(), x509.random_serial_number())
        .not_valid_before(now - timedelta(days=1))
        .not_valid_after(now + timedelta(days=1))
        .add_extension(x509.SubjectAlternativeName(list(map(x509.DNSName, names))), critical=False)
        .add_extension(x509.AuthorityKeyIdentifier.from_issuer_public_key(signer.public_key()), critical=False)
        .sign(signer, hashes.SHA256())
        .public_bytes(serialization.Encoding.PEM)
    )
    plain = serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    path.write_bytes(key.private_bytes(*plain) + certificate)
    path.with_suffix(".crt").write_bytes(certificate)
    return path
