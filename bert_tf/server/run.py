"""Runs the server until it is told to stop."""

import contextvars
import signal
import socket
import threading
from collections.abc import Callable

import uvicorn

from bert_tf.predictor import Predictor
from bert_tf.server.app import create_app
from bert_tf.server.options import SearchServing, ServerOptions
from bert_tf.server.search import Searcher
from bert_tf.server.service import Service
from bert_tf.server.versions import Versions
from data_prep.io.console import InputError, counted, note

_MOST_CONNECTIONS = 1000
_SECONDS_TO_FINISH = 300  # A client that never sends the rest of its body must not keep the server alive.


def _bound_socket(options: ServerOptions) -> socket.socket:
    """Binds the port before the model loads, so that one in use is refused at once. The socket does not listen yet."""
    listener = socket.socket(socket.AF_INET6 if ":" in options.host else socket.AF_INET, proto=socket.IPPROTO_TCP)
    listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    try:
        listener.bind((options.host, options.port))
    except OSError as error:
        listener.close()
        place = f"{options.host}:{options.port}"
        raise InputError(f"Cannot listen on {place}: {error.strerror}. Choose another `port` or `host`.") from None
    return listener


def serve_model(name: str, load: Callable[[str], Predictor], options: ServerOptions) -> None:
    """Serves a model. `load` opens it by its name, or opens one of the versions in its folder."""
    with _bound_socket(options) as listener:
        versions = Versions(name, load)
        _run(listener, Service(versions, options), None, f"{name} ({versions.current.model.task})")


def serve_index(search: SearchServing, model: str | None, options: ServerOptions) -> None:
    """Serves an index and its model. The model is never swapped, since the index's vectors come from it."""
    with _bound_socket(options) as listener:
        searcher = Searcher(search, model)
        versions = Versions(None, lambda _: searcher.index.model)
        title = f"{search.index} ({counted(searcher.documents, 'document')})"
        _run(listener, Service(versions, options), searcher, title)


def _run(listener: socket.socket, service: Service, searcher: Searcher | None, title: str) -> None:
    config = uvicorn.Config(
        create_app(service, searcher),
        lifespan="off",
        ws="none",
        log_level="error",
        access_log=False,
        limit_concurrency=_MOST_CONNECTIONS,
        timeout_graceful_shutdown=_SECONDS_TO_FINISH,
    )
    server = uvicorn.Server(config)
    stop = threading.Event()
    # Uvicorn finishes its requests and then raises the signal again. The default handler would then exit as a failure.
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, server.handle_exit)
    watch = searcher.watch if searcher else service.versions.watch
    watcher = threading.Thread(target=contextvars.copy_context().run, args=(watch, stop))
    watcher.start()
    try:
        listener.listen()
        host, port = listener.getsockname()[:2]
        url = f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
        note(f"Serving {title} at {url}. Open that to try it. Ctrl-C stops it.")
        server.run([listener])
    finally:
        stop.set()
        watcher.join()
        service.batcher.close()
