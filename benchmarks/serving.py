"""`bert-tf serve` beside its own export in bulk, and beside other Python servers. It needs wrk and curl.

INFINITY names the infinity_emb command of an environment with "infinity-emb[server,optimum]". Without it, LitServe is
the only peer. LITSERVE_PYTHON names another Python for that.
"""

import os
import signal
import sys
import time
from pathlib import Path
from typing import Any

import numpy as np

import bert_tf
from benchmarks import measure
from benchmarks.contest import Entry, Player, with_range
from benchmarks.servers import load, running
from bert_tf.weights.hub import fetch

SENTIMENT = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
_CLIENTS, _SECONDS, _ROUNDS = 32, 8, 4
_PEER_BATCHES = (2, 8, 32)
_SINGLES = 100


def sentences() -> list[str]:
    return [line.split("\t")[0] for line in (measure.DATA / "glue/SST-2/dev.tsv").read_text().splitlines()[1:]]


def _seconds(model: bert_tf.Predictor, calls: list[list[str]]) -> float:
    started = time.perf_counter()
    for texts in calls:
        model.predict(texts)
    seconds = time.perf_counter() - started
    time.sleep(0.5)
    return seconds


def _peers(folder: Path) -> dict[str, tuple[list[object], str]]:
    """Each one's command, in which {size} stands for its batch size, and its path."""
    script, model = Path(__file__).parent / "contestants/litserve_peer.py", folder / "peer"
    python = os.environ.get("LITSERVE_PYTHON", sys.executable)
    peers: dict[str, tuple[list[object], str]] = {
        "LitServe": ([python, "-P", script, model, "{port}", "{size}"], "predict")
    }
    if infinity := os.environ.get("INFINITY"):
        flags = (
            "--engine optimum --host 127.0.0.1 --port {port} --batch-size {size} --no-model-warmup --log-level error"
        )
        flags += " --no-bettertransformer --onnx-disable-optimize"  # The model is fused already.
        # It finds a local model's file only by a relative path.
        peers["Infinity"] = ["env", "-C", model, infinity, "v2", "--model-id", ".", *flags.split()], "classify"
    return peers


def _best_peer(folder: Path, bodies: list[Any]) -> tuple[str, list[object], str]:
    """Its name, its command and its path."""
    rates = []
    for name, (words, path) in _peers(folder).items():
        for size in _PEER_BATCHES:
            command: list[object] = [str(word).replace("{size}", str(size)) for word in words]
            with running(command, folder / "peer.log") as peer:
                url = f"http://127.0.0.1:{peer.port}/{path}"
                load(url, bodies, 2, 1, folder)
                rate = load(url, bodies, _CLIENTS, _SECONDS, folder).requests_per_second
            print(f"{name} at batch {size}: {rate:.1f} requests a second", flush=True)
            rates.append((rate, (name, command, path)))
    return max(rates, key=lambda each: each[0])[1]


def beside_peers(folder: Path) -> None:
    (folder := folder / "serve").mkdir(exist_ok=True)
    if not (folder / "peer").exists():
        measure.bert_tf("export", f"--model={fetch(SENTIMENT)}", f"--export_dir={folder}/export", "--format=onnx")
        with Player(Entry("PyTorch", "pytorch.write_onnx", (fetch(SENTIMENT),)), folder) as writer:
            writer.play(0)
    # Few enough that every server goes through all of them in each turn.
    texts, model = sentences()[:200], bert_tf.load(folder / "export")
    own_bodies, peer_bodies = [{"instances": [text]} for text in texts], [{"input": [text]} for text in texts]
    name, peer_command, path = _best_peer(folder, peer_bodies)
    command = [sys.executable, "-m", "bert_tf", "serve", f"--model={folder}/export", "--port={port}"]
    turns = []
    with running(command, folder / "log") as own, running(peer_command, folder / "peer.log") as peer:
        url = f"http://127.0.0.1:{own.port}/v1/models/bert:predict"
        model.predict(texts)
        for _ in range(_ROUNDS):
            os.killpg(peer.process.pid, signal.SIGSTOP)  # An idle peer may poll its queue, which would slow us.
            bulk = 2 * len(texts) / _seconds(model, [texts * 2])
            alone = 1e3 * _seconds(model, [texts[:1]] * _SINGLES) / _SINGLES
            one, many = load(url, own_bodies[:1], 1, 2, folder), load(url, own_bodies, _CLIENTS, _SECONDS, folder)
            os.killpg(peer.process.pid, signal.SIGCONT)
            theirs = load(f"http://127.0.0.1:{peer.port}/{path}", peer_bodies, _CLIENTS, _SECONDS, folder)
            turns.append((bulk, many.requests_per_second, theirs.requests_per_second, alone, one.mean_ms, many.cores))
    in_bulk, served, peers, own_ms, served_ms, cores = np.array(turns).T
    print(f"\nDistilBERT in float32, {_CLIENTS} clients. wrk took {cores.max():.3f} cores.")
    for label, rates in (("predict in bulk", in_bulk), ("bert-tf serve", served), (name, peers)):
        print(
            f"{label:16}{with_range(rates, 1):24} texts a second. The server's ratio: {with_range(served / rates, 2)}"
        )
    print(
        f"One client: predict takes {with_range(own_ms, 1)} ms, and serve adds {with_range(served_ms - own_ms, 1)} ms"
    )
