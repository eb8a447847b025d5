"""orders.py REQUESTS: serves itself that many requests for JSON, and prints the CPU seconds."""

import json
import sys
import threading
import time
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, HTTPServer


class Orders(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        rows = [
            {"id": row, "name": f"item {row}", "tags": self.path.split("/")} for row in range(40)
        ]
        body = json.dumps(sorted(rows, key=lambda row: row["name"])).encode()
        self.send_response(200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


server = HTTPServer(("127.0.0.1", 0), Orders)
threading.Thread(target=server.serve_forever, daemon=True).start()
client, start = HTTPConnection(*server.server_address), time.process_time()
for request in range(int(sys.argv[1])):
    client.request("GET", f"/orders/{request}")
    json.loads(client.getresponse().read())
print("seconds", time.process_time() - start)
