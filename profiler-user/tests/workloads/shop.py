"""shop.py PORT: an HTTP service that builds, searches and packs an order for each request."""

import gzip
import hashlib
import json
import re
import sys
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


def build_order(count):
    return [{"name": f"item-{n * 7919 % 1000}", "price": n % 97} for n in range(count)]


def pack(order):
    text = json.dumps(sorted(order, key=lambda item: item["name"]))
    sevens = len(re.findall(r"item-\d*7", text)) + len(json.loads(text))
    return f"{sevens} {hashlib.sha256(gzip.compress(text.encode())).hexdigest()}".encode()


class Orders(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_GET(self):
        body = pack(build_order(3000))
        self.send_response(200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


ThreadingHTTPServer(("127.0.0.1", int(sys.argv[1])), Orders).serve_forever()
