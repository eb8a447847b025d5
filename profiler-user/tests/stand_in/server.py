"""usage: server.py FOLDER PLAN [CERTIFICATE KEY [CLIENT_CERTIFICATE]]

Stands in for Pyroscope and for an OTLP receiver, and logs each push to FOLDER/log.jsonl.

A plan, such as `503,reset,ok`, says how to answer pushes in turn, and its last step repeats.
`GET /plan/PLAN` replaces it. A step is a status or one of these:

    ok       check the push, and keep it
    mute     the same, but reset the connection in place of the answer
    reset    reset the connection
    hang     never answer
    few      `hang` for more than three profiles, and otherwise `ok`
"""

import gzip
import json
import socket
import ssl
import struct
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from google.protobuf.message import DecodeError

import otlp
import pyroscope
from received import Received, Refusal, require

FOLDER = Path(sys.argv[1])
PLAN = sys.argv[2].split(",")
LOCK = threading.Lock()


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self) -> None:
        with LOCK:
            PLAN[:] = self.path.removeprefix("/plan/").split(",")
        self.answer(200)

    def do_POST(self) -> None:
        body = self.rfile.read(int(self.headers["Content-Length"]))
        with LOCK:
            try:
                profiles, refusal = self.decode(body), ""
            except (Refusal, DecodeError, OSError, ValueError) as error:
                profiles, refusal = [], str(error)
            # A greeting holds no profiles, and uses up no step.
            is_greeting = not body or not (profiles or refusal)
            step = PLAN[0] if is_greeting or len(PLAN) == 1 else PLAN.pop(0)
            if step == "few":
                step = "hang" if len(profiles) > 3 else "ok"
            entry = {
                "time": time.monotonic(),
                "path": self.path,
                "headers": {name.lower(): value for name, value in self.headers.items()},
                "step": "greeting" if is_greeting else step,
                "refusal": "" if is_greeting else refusal,
                "profiles": [vars(profile) for profile in profiles],
            }
            with open(FOLDER / "log.jsonl", "a") as log:
                print(json.dumps(entry), file=log)
        self.act(step, refusal)

    def decode(self, body: bytes) -> list[Received]:
        kind = self.headers["Content-Type"]
        if self.path.endswith("/push.v1.PusherService/Push"):
            require(kind == "application/proto", "the content type")
            return pyroscope.receive(body, FOLDER)
        require(self.path.split("?")[0].endswith("/profiles"), "the route")
        require(kind == "application/x-protobuf", "the content type")
        is_packed = self.headers["Content-Encoding"] == "gzip"
        return otlp.receive(gzip.decompress(body) if is_packed else body)

    def act(self, step: str, refusal: str) -> None:
        if step == "ok":
            self.answer(400 if refusal else 200, refusal)
        elif step == "hang":
            self.close_connection = True
            self.rfile.read()
        elif step in ("reset", "mute"):
            self.close_connection = True
            self.connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            socket.close(self.connection.detach())
        else:
            # Some gateways quote the request.
            self.answer(int(step), f"you sent {self.headers['Authorization']}")

    def answer(self, status: int, text: str = "") -> None:
        self.send_response(status)
        self.send_header("Content-Length", str(len(text.encode())))
        if status == 429:
            self.send_header("Retry-After", "2")
        if status == 307:
            self.send_header("Location", "/elsewhere")
        self.end_headers()
        self.wfile.write(text.encode())


def main() -> None:
    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    if len(sys.argv) > 3:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(sys.argv[3], sys.argv[4])
        if len(sys.argv) > 5:
            context.load_verify_locations(sys.argv[5])
            context.verify_mode = ssl.CERT_REQUIRED
        server.socket = context.wrap_socket(server.socket, server_side=True)
    (FOLDER / "log.jsonl").touch()
    print(f"listening on 127.0.0.1:{server.server_port}", flush=True)
    server.serve_forever()


if __name__ == "__main__":
    main()
