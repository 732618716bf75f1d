"""The exports of BERT-Base beside the peers, from raw text to probabilities, on MRPC's dev set."""

import contextlib
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.contest import Entry, Player, Turn, alternate, with_range
from benchmarks.measure import bert_tf, describe_cpu, mrpc, run
from benchmarks.workloads import Work
from bert_tf.model.config import BertConfig
from bert_tf.weights.hub import fetch

_BASE = "google-bert/bert-base-uncased"
_SENTIMENT = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
_ROUNDS, _PER_ROUND, _WARM_UP, _CALIBRATED = 4, 51, 16, 200
_EXPORTS: dict[str, dict[str, Any]] = {
    "saved": {},
    "saved-bfloat16": {"precision": "bfloat16"},
    "saved-int8": {"quantize": "int8"},
    "onnx": {"format": "onnx"},
    "onnx-bfloat16": {"format": "onnx", "precision": "bfloat16"},
    "onnx-int8": {"format": "onnx", "quantize": "int8"},
    "litert-int8": {"format": "litert", "quantize": "int8"},
}
# For each precision: ours, and the peers.
_FIELDS = {
    "float32": (
        [
            Entry("bert-tf SavedModel", "ours.predict", ("saved",)),
            Entry("bert-tf ONNX", "ours.predict", ("onnx", "onnxruntime")),
            Entry("bert-tf OpenVINO", "ours.predict", ("onnx", "openvino")),
        ],
        [
            Entry("PyTorch", "pytorch.predict"),
            Entry("ONNX Runtime", "runtimes.predict", ("onnx_runtime", "fused.onnx")),
            Entry("OpenVINO", "runtimes.predict", ("open_vino", "f32")),
            Entry("CTranslate2", "runtimes.predict", ("c_translate", "float32")),
        ],
    ),
    "bfloat16": (
        [
            Entry("bert-tf SavedModel", "ours.predict", ("saved-bfloat16",)),
            Entry("bert-tf OpenVINO", "ours.predict", ("onnx-bfloat16", "openvino")),
        ],
        [
            Entry("PyTorch", "pytorch.predict", ("bfloat16",)),
            Entry("OpenVINO", "runtimes.predict", ("open_vino", "bf16")),
        ],
    ),
    "int8": (
        [
            Entry("bert-tf SavedModel", "ours.predict", ("saved-int8",)),
            Entry("bert-tf ONNX", "ours.predict", ("onnx-int8",)),
            Entry("bert-tf LiteRT", "ours.predict", ("litert-int8",)),
        ],
        [
            Entry("ONNX Runtime", "runtimes.predict", ("onnx_runtime", "int8.onnx")),
            Entry("OpenVINO, static", "runtimes.predict", ("open_vino", "int8")),
            Entry("CTranslate2", "runtimes.predict", ("c_translate", "int8")),
        ],
    ),
}


def _prepare(folder: Path) -> None:
    if not (folder / "ctranslate2").exists():
        options = _BASE, "BertForSequenceClassification", [example[:2] for example in mrpc("train")[:_CALIBRATED]]
        with Player(Entry("PyTorch", "pytorch.write_models", options), folder) as writer:
            writer.play(0)
    missing = {name: options for name, options in _EXPORTS.items() if not (folder / name).exists()}
    if missing:
        with Player(Entry("bert-tf", "ours.write_exports", (missing,)), folder) as writer:
            writer.play(0)
    dev, warm_up = ([example[:2] for example in mrpc(split)] for split in ("dev", "train"))
    rounds = [warm_up[:_WARM_UP], *(dev[at * _PER_ROUND : (at + 1) * _PER_ROUND] for at in range(_ROUNDS))]
    Work(BertConfig(), rounds, _PER_ROUND, []).write(folder)


def _column(turns: list[Turn], name: str) -> np.ndarray:
    return np.array([turn.result[name] for turn in turns])


def beside_peers(folder: Path, precision: str) -> None:
    """Each ratio is to the peer that is fastest at that work, round by round."""
    if precision == "bfloat16" and "avx512_bf16" not in describe_cpu():
        return print("\nThis CPU has no bfloat16 to measure.")
    _prepare(folder)
    ours, peers = _FIELDS[precision]
    with contextlib.ExitStack() as stack:
        players = []
        for entry in ours + peers:  # One at a time, so that none chooses its batch size while another loads.
            players.append(stack.enter_context(Player(entry, folder)))
            players[-1].play(0)
        results = alternate(players, _ROUNDS)
    bulk = [_column(turns, "seconds") for turns in results]
    single = [_column(turns, "singles").mean(axis=1) for turns in results]
    best_bulk, best_single = (min(times[len(ours) :], key=np.median) for times in (bulk, single))
    print(f"\nPredict MRPC dev with base, {precision}")
    print(f"{'':20}examples/s  {'ratio':22}batch  one request, ms  {'ratio':22}peak MB  largest difference")
    for entry, turns, many, one in zip(ours + peers, results, bulk, single, strict=True):
        difference = np.abs(_column(turns, "probabilities") - _column(results[0], "probabilities")).max()
        print(
            f"{entry.name:20}{_PER_ROUND / np.median(many):10.1f}  {with_range(best_bulk / many, 2):22}"
            f"{turns[-1].result['batch_size'] or 'own':>5}  "
            f"{1e3 * np.median(one):15.1f}  {with_range(best_single / one, 2):22}"
            f"{turns[-1].peak_mb:7,.0f}  {difference:.1e}"
        )


def first_answer(folder: Path) -> None:
    """Whole processes, in turns. Both read local files."""
    model, export, text = fetch(_SENTIMENT), folder / "sentiment", "A fine film."
    bert_tf("export", f"--model={model}", f"--export_dir={export}", "--format=onnx")
    programs = (
        f"import bert_tf; bert_tf.load({str(export)!r}).predict({text!r})",
        f"import transformers; transformers.pipeline('text-classification', {model!r})({text!r})",
    )
    ours, theirs = np.array([[run("-c", code).seconds for code in programs] for _ in range(4)])[1:].T
    print(f"\nFirst answer from DistilBERT: ONNX export {with_range(ours, 2)} s, pipeline {with_range(theirs, 2)} s")
    print(f"Ratio {with_range(theirs / ours, 1)}")
