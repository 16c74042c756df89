"""A hospital's outbound HTTP proxy, on loopback."""

import base64
import select
import socket
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

#: No resolver knows this name. The proxy alone does, as for a host outside the hospital.
COORDINATOR = "coordinator.test"
PASSWORD = "p@ss/w#rd"


class WebProxy(ThreadingHTTPServer):
    """Asks for a password, and tunnels to one port of the coordinator and nowhere else."""

    def __init__(self, port):
        super().__init__(("127.0.0.1", 0), _Tunnel)
        self.target = port
        self.address = f"127.0.0.1:{self.server_port}"
        self.url = f"http://ann:p@ss%2Fw%23rd@{self.address}"
        self.cut = False
        """Whether it acts as if the coordinator were down."""
        self.answered = []
        """The target and the status of each request."""
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()

    def __exit__(self, *_):
        self.cut = True
        self.shutdown()
        self.server_close()


class _Tunnel(BaseHTTPRequestHandler):
    def do_CONNECT(self):
        proxy, login = self.server, base64.b64encode(f"ann:{PASSWORD}".encode()).decode()
        if self.headers["Proxy-Authorization"] != f"Basic {login}":
            self.send_error(407)
        elif self.path != f"{COORDINATOR}:{proxy.target}":
            self.send_error(403)
        elif proxy.cut:
            self.send_error(503)
        else:
            with suppress(OSError), socket.create_connection(("127.0.0.1", proxy.target)) as far:
                self.send_response(200)
                self.end_headers()
                self._relay({far: self.connection, self.connection: far})

    def _relay(self, ends):
        while not self.server.cut:
            for source in select.select(ends, [], [], 0.1)[0]:
                if not (piece := source.recv(2**16)):
                    return
                ends[source].sendall(piece)

    def log_request(self, code="-", size="-"):
        self.server.answered.append((self.path, int(code)))

    def log_message(self, *_):
        pass
