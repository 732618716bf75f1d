"""Ten minutes of mixed load on `bert-tf serve`, with two new versions and a broken one. Every answer is checked."""

import http.client
import json
import random
import shutil
import socket
import sys
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

import bert_tf
from benchmarks.servers import running
from benchmarks.serving import sentences

_MODEL = "sentence-transformers/all-MiniLM-L6-v2"
_SECONDS, _CLIENTS, _PATH = 600, 12, "/v1/models/bert:predict"
_LABELS = (["good", "bad"], ["funny", "dull"], ["moving", "cold"])  # Of each version.
_BAD = {b"{": 400, b'{"instances": [1]}': 400, b'{"inputs": {"txt": ["a"]}}': 400, b"\xff": 400}
_BAD[json.dumps({"instances": [""] * 3000}).encode()] = 413


def _client(seed: int, port: int, texts: list[str], expected: np.ndarray, end: float) -> Counter[str]:
    """`expected` are the probabilities [versions, texts, labels]."""
    rng, counts = random.Random(seed), Counter[str]()
    connection = http.client.HTTPConnection("127.0.0.1", port, timeout=120)
    while time.monotonic() < end:
        kind = rng.choices(["one", "many", "bad", "dropped"], [80, 5, 10, 5])[0]
        rows = rng.choices(range(len(texts)), k=1 if kind == "one" else rng.randrange(2, 60))
        body = rng.choice(list(_BAD)) if kind == "bad" else json.dumps({"inputs": [texts[at] for at in rows]}).encode()
        if kind == "dropped":
            with socket.create_connection(("127.0.0.1", port)) as leaving:
                head = f"POST {_PATH} HTTP/1.1\r\nHost: localhost\r\nContent-Length: {len(body)}\r\n\r\n"
                leaving.sendall(head.encode() + body[: rng.choice([10, len(body)])])
                time.sleep(rng.random() / 10)
            counts["dropped"] += 1
            continue
        connection.request("POST", _PATH, body)
        reply = connection.getresponse()
        content = json.loads(reply.read())
        if reply.status != 200:
            counts[f"{reply.status}{'' if reply.status in (503, _BAD.get(body)) else ', UNEXPECTED'}"] += 1
            continue
        differences = np.abs(expected[:, rows] - content["outputs"]["probabilities"]).max(axis=(1, 2))
        counts[f"right, from model {differences.argmin() + 1}" if differences.min() < 1e-5 else "WRONG"] += 1
    return counts


def _resident_mb(pid: int) -> int:
    return int(Path(f"/proc/{pid}/statm").read_text().split()[1]) * 4096 // 10**6


def mixed_load(folder: Path) -> None:
    (folder := folder / "soak").mkdir()
    texts = [*sentences(), " ".join(sentences()[:60])]
    versions = [
        bert_tf.load(_MODEL, labels=each).export(folder / "all", format="onnx", verbose=False) for each in _LABELS
    ]
    expected = np.array([[row["probabilities"] for row in bert_tf.load(each).predict(texts)] for each in versions])
    shutil.copytree(versions[0], folder / "export/1")
    command = [sys.executable, "-m", "bert_tf", "serve", f"--model={folder}/export", "--port={port}", "--max_queue=150"]
    with running(command, folder / "log") as server, ThreadPoolExecutor(_CLIENTS) as pool:
        end, memory = time.monotonic() + _SECONDS, []
        clients = [pool.submit(_client, seed, server.port, texts, expected, end) for seed in range(_CLIENTS)]
        for tenth in range(10):
            if tenth in (3, 7):
                shutil.copytree(versions[1 + (tenth == 7)], folder / f"export/{tenth}")
            if tenth == 5:
                shutil.copytree(versions[0], folder / "export/5", ignore=shutil.ignore_patterns("*.onnx"))
            time.sleep(_SECONDS / 10)
            memory.append(_resident_mb(server.process.pid))
        print("\nRequests:", dict(sorted(sum((each.result() for each in clients), Counter[str]()).items())))
        server.process.terminate()
        print(f"Resident MB after each minute: {memory}. It ended with {server.process.wait(60)}, and logged:")
    print((folder / "log").read_text())
