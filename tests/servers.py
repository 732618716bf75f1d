"""`bert-tf serve` on loopback: in a thread of the test, or as a process of its own."""

import contextlib
import json
import re
import socket
import subprocess
import sys
import threading
import time
import urllib.error
import urllib.request

import uvicorn

import bert_tf
from bert_tf.server.app import create_app
from bert_tf.server.options import ServerOptions
from bert_tf.server.service import Service
from bert_tf.server.versions import Versions

_DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.01)
    return found


class Client:
    def __init__(self, url):
        self.url = url

    def raw(self, path, body=None, **headers):
        """The status and the bytes. Like a plain curl, it does not say that its body is JSON."""
        content = body if isinstance(body, bytes | tuple | None) else json.dumps(body).encode()
        try:
            with _DIRECT.open(urllib.request.Request(self.url + path, content, headers), timeout=120) as reply:
                return reply.status, reply.read()
        except urllib.error.HTTPError as reply:
            with reply:
                return reply.status, reply.read()

    def __call__(self, path, body=None, status=200, **headers):
        found, content = self.raw(path, body, **headers)
        assert found == status, content
        return json.loads(content)

    def metric(self, name):
        return float(re.search(f"^{re.escape(name)} (.*)", self.raw("/metrics")[1].decode(), re.MULTILINE)[1])


@contextlib.contextmanager
def in_thread(model, searcher=None, **options):
    """`model` is a `Predictor`, or a folder. The client has the server's `versions`, which nothing polls."""
    is_loaded = hasattr(model, "predict")
    versions = Versions(None, lambda _: model) if is_loaded else Versions(str(model), bert_tf.load)
    app = create_app(Service(versions, ServerOptions(**options)), searcher)
    server = uvicorn.Server(uvicorn.Config(app, lifespan="off", ws="none", log_config=None, access_log=False))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        client = Client(f"http://127.0.0.1:{listener.getsockname()[1]}")
        client.versions = versions
        thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
        thread.start()
        try:
            yield client
        finally:
            server.should_exit = True
            thread.join(60)


@contextlib.contextmanager
def as_process(words, log, **options):
    """`words` follow `bert-tf`. The client has the `process`."""
    with log.open("w") as file:
        process = subprocess.Popen([sys.executable, "-m", "bert_tf", *words, "--port=0"], stderr=file, **options)
    try:
        until(lambda: process.poll() is not None or "http://" in log.read_text(), 120)
        assert process.poll() is None, log.read_text()
        client = Client(re.search(r"http://[\d.:]+\d", log.read_text())[0])
        client.process = process
        yield client
    finally:
        process.kill()
        process.wait()
