"""Servers on loopback: SeaweedFS for S3, a relay that counts what it passes on, and plain HTTP."""

import json
import socket
import socketserver
import subprocess
import threading
import time
from contextlib import ExitStack, contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import s3fs

HOST, KEY, SECRET, BUCKET = "127.0.0.1", "dummy-key", "dummy-secret", "bucket"


def s3_options(port):
    return {"key": KEY, "secret": SECRET, "endpoint_url": f"http://{HOST}:{port}"}


def free_ports(count):
    with ExitStack() as stack:
        return [stack.enter_context(socket.create_server((HOST, 0))).getsockname()[1] for _ in range(count)]


@contextmanager
def seaweedfs(folder):
    """The port of an S3 server that has BUCKET."""
    user = {"name": "tests", "credentials": [{"accessKey": KEY, "secretKey": SECRET}], "actions": ["Admin"]}
    (folder / "s3.json").write_text(json.dumps({"identities": [user]}))
    names = [f"{part}.port{kind}" for part in ("s3", "master", "volume", "filer") for kind in ("", ".grpc")]
    ports = dict(zip(names, free_ports(len(names)), strict=True))
    command = ["weed", "server", "-s3", "-s3.config=s3.json", "-s3.port.iceberg=0", "-dir=.", f"-ip={HOST}"]
    command += [f"-ip.bind={HOST}", "-master.telemetry=false", "-master.peers=none", "-volume.max=20"]
    command += ["-volume.minFreeSpace=0", *(f"-{name}={port}" for name, port in ports.items())]
    with open(folder / "log", "w") as log, subprocess.Popen(command, cwd=folder, stdout=log, stderr=log) as server:
        try:
            for _ in range(1200):
                assert server.poll() is None, (folder / "log").read_text()
                with suppress(ConnectionRefusedError), socket.create_connection((HOST, ports["s3.port"])):
                    break
                time.sleep(0.1)
            s3fs.S3FileSystem(**s3_options(ports["s3.port"])).mkdir(BUCKET)
            yield ports["s3.port"]
        finally:
            server.kill()


@contextmanager
def serving(server):
    server.daemon_threads = True
    threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
    with server:
        try:
            yield server
        finally:
            server.shutdown()


class Relay(socketserver.ThreadingTCPServer):
    request_queue_size = 64

    def __init__(self, port):
        super().__init__((HOST, 0), None)
        self._port, self.downloads = port, []  # the size of each piece that went to a client

    def finish_request(self, client, address):
        with socket.create_connection((HOST, self._port)) as server:
            threading.Thread(target=self._copy, args=[client, server, []], daemon=True).start()
            self._copy(server, client, self.downloads)

    def _copy(self, source, sink, sizes):
        with suppress(OSError):
            sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while data := source.recv(1 << 20):
                sizes.append(len(data))
                sink.sendall(data)
            sink.shutdown(socket.SHUT_WR)


def http_server(data, ranges):
    """It has one file, under every name."""

    class Handler(BaseHTTPRequestHandler):
        def do_HEAD(self):
            asked = ranges and self.headers["Range"]
            first, last = map(int, asked.removeprefix("bytes=").split("-")) if asked else (0, len(data))
            self.send_response(206 if asked else 200)
            self.send_header("Content-Length", len(body := data[first : last + 1]))
            if asked:
                self.send_header("Content-Range", f"bytes {first}-{first + len(body) - 1}/{len(data)}")
            self.end_headers()
            return body

        def do_GET(self):
            with suppress(ConnectionError):
                self.wfile.write(self.do_HEAD())

        def log_message(self, *arguments):
            pass

    return serving(ThreadingHTTPServer((HOST, 0), Handler))
