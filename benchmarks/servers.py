"""Servers on loopback, and wrk, which loads them."""

import contextlib
import json
import os
import re
import resource
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

# Each request has the next line of a file as its body.
_SCRIPT = """
local bodies, at = {}, 0
init = function(words)
  for line in io.lines(words[1]) do
    bodies[#bodies + 1] = wrk.format("POST", nil, {["Content-Type"] = "application/json"}, line)
  end
end
request = function() at = at % #bodies + 1; return bodies[at] end
done = function(summary, latency)
  print(string.format("RESULT %f %f %d", summary.requests / summary.duration * 1e6, latency.mean / 1e3,
    summary.errors.status + summary.errors.read + summary.errors.timeout))
end
"""
_QUIET = {"ORT_DISABLE_TELEMETRY": "1", "DO_NOT_TRACK": "1", "HF_HUB_OFFLINE": "1", "HF_HUB_DISABLE_TELEMETRY": "1"}
_QUIET["INFINITY_ANONYMOUS_USAGE_STATS"] = "0"


class Server(NamedTuple):
    port: int
    process: subprocess.Popen


class Load(NamedTuple):
    """`cores` are those that wrk itself took."""

    requests_per_second: float
    mean_ms: float
    cores: float


@contextlib.contextmanager
def running(command: Sequence[object], log: Path) -> Iterator[Server]:
    """{port} in the command stands for a free one."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    words = [str(word).format(port=port) for word in command]
    with log.open("w") as file:
        process = subprocess.Popen(
            words, stdout=file, stderr=file, cwd=log.parent, env=os.environ | _QUIET, start_new_session=True
        )
    try:
        while subprocess.run(["curl", "-sf", f"http://127.0.0.1:{port}/health"], capture_output=True).returncode:
            if process.poll() is not None:
                sys.exit(log.read_text()[-2000:])
            time.sleep(0.5)
        yield Server(port, process)
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def load(url: str, bodies: Sequence[Any], clients: int, seconds: int, folder: Path) -> Load:
    (folder / "load.lua").write_text(_SCRIPT)
    (folder / "bodies").write_text("".join(f"{json.dumps(body)}\n" for body in bodies))
    command = ["wrk", "-t1", f"-c{clients}", f"-d{seconds}s", "--timeout=30s", f"-s{folder}/load.lua", url]
    before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    output = subprocess.run([*command, "--", f"{folder}/bodies"], capture_output=True, text=True, check=True).stdout
    rate, mean_ms, errors = map(float, re.findall(r"RESULT (.*)", output)[0].split())
    if errors:
        sys.exit(f"Some requests to {url} failed:\n{output}")
    time.sleep(1.5)  # The server finishes the requests that wrk left behind.
    return Load(rate, mean_ms, (sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before) / seconds)
