"""Starting a server on loopback, and posting pages to it."""

import base64
import http.client
import json
import socket
import subprocess
import time
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from typing import IO

HOST = "127.0.0.1"
START_SECONDS = 600


def connect(port: int) -> http.client.HTTPConnection:
    return http.client.HTTPConnection(HOST, port, timeout=400)


def ocr_request(contents: bytes) -> bytes:
    return json.dumps(
        {"file": base64.b64encode(contents).decode(), "fileType": 1, "visualize": False}
    ).encode()


def post(connection: http.client.HTTPConnection, body: bytes) -> tuple[http.client.HTTPResponse, bytes]:
    connection.request("POST", "/ocr", body, {"Content-Type": "application/json"})
    reply = connection.getresponse()
    return reply, reply.read()


def is_healthy(port: int) -> bool:
    with suppress(OSError), closing(connect(port)) as connection:
        connection.request("GET", "/health")
        return connection.getresponse().status == 200
    return False


@contextmanager
def serving(
    command: Sequence[str], log: IO[str] | None = None
) -> Iterator[tuple[subprocess.Popen[bytes], int]]:
    """Runs a server that takes `--host` and `--port`. Gives it and its port once it is ready."""
    with socket.create_server((HOST, 0)) as free:
        port = free.getsockname()[1]
    with subprocess.Popen([*command, "--host", HOST, "--port", str(port)], stdout=log, stderr=log) as server:
        try:
            deadline = time.monotonic() + START_SECONDS
            while not is_healthy(port):
                if server.poll() is not None or time.monotonic() > deadline:
                    raise SystemExit(f"{command[0]} did not become ready")
                time.sleep(0.2)
            yield server, port
        finally:
            server.terminate()
