"""What `export --fastest` keeps of a published tagger, beside the peers' fastest within the same loss."""

import contextlib
import json
import random
import subprocess
import sys
from pathlib import Path

import numpy as np

from benchmarks.contest import Entry, Player, alternate, with_range
from benchmarks.measure import DATA, describe_cpu
from bert_tf.weights.hub import fetch
from data_prep.datasets.conll import read_conll
from data_prep.io.sources import Source

_TAGGER, _MAX_LOSS = "dslim/bert-base-NER", 0.01
_ROUNDS, _PER_ROUND, _CALIBRATED = 4, 200, 200
_PEERS = [
    Entry("OpenVINO, float32", "taggers.peer", ("open_vino", "f32")),  # The first gives the score to stay near.
    Entry("OpenVINO, static int8", "taggers.peer", ("open_vino", "int8")),
    Entry("ONNX Runtime, int8", "taggers.peer", ("onnx_runtime", "int8.onnx")),
    Entry("CTranslate2, int8", "taggers.peer", ("c_translate", "int8", "last_hidden_state")),
]


def prepare(folder: Path) -> None:
    sentences, _ = read_conll(Source(str(DATA / "conll2003/eng.testa")), True, None, None)
    texts = [" ".join(each.words) for each in sentences]
    random.Random(0).shuffle(texts)
    rounds = [texts[at * _PER_ROUND : (at + 1) * _PER_ROUND] for at in range(1 + _ROUNDS)]
    scored = [{"words": each.words, "tags": each.tags} for each in sentences[::3]]
    (folder / "sentences.json").write_text(json.dumps({"rounds": rounds, "scored": scored}))
    if not (folder / "ctranslate2").exists():
        options = fetch(_TAGGER), "BertForTokenClassification", [[text] for text in texts[-_CALIBRATED:]]
        with Player(Entry("PyTorch", "pytorch.write_models", options), folder) as writer:
            writer.play(0)


def beside_peers(folder: Path) -> None:
    (folder := folder / "tagger").mkdir(exist_ok=True)
    prepare(folder)
    if not (folder / "fastest").exists():
        flags = f"--model={fetch(_TAGGER)}", f"--export_dir={folder}/fastest", f"--eval_file={DATA}/conll2003/eng.testa"
        subprocess.run(
            [sys.executable, "-m", "bert_tf", "export", *flags, "--fastest", f"--max_loss={_MAX_LOSS}"], check=True
        )
    entries = [Entry("bert-tf --fastest", "taggers.ours", ("fastest",)), *_PEERS]
    if "avx512_bf16" in describe_cpu():
        entries.append(Entry("OpenVINO, bfloat16", "taggers.peer", ("open_vino", "bf16")))
    with contextlib.ExitStack() as stack:
        players = []
        for entry in entries:
            players.append(stack.enter_context(Player(entry, folder)))
            players[-1].play(0)
        results = alternate(players, _ROUNDS)
        scores = [player.play(-1).result for player in players]
    bulk = [np.array([turn.result["seconds"] for turn in turns]) for turns in results]
    single = [np.array([np.mean(turn.result["singles"]) for turn in turns]) for turns in results]
    rivals = [at for at in range(1, len(entries)) if scores[at] >= scores[1] - _MAX_LOSS]
    best_bulk, best_single = (min((times[at] for at in rivals), key=np.median) for times in (bulk, single))
    print(f"\n{_TAGGER} on a third of eng.testa. Ratios are to the fastest peer within {_MAX_LOSS} of float32's F1.")
    print(f"{'':24}    F1  sentences/s  {'ratio':22}batch  one request, ms  ratio")
    for entry, score, turns, many, one in zip(entries, scores, results, bulk, single, strict=True):
        print(
            f"{entry.name:24}{score:.4f}{_PER_ROUND / np.median(many):13.1f}  {with_range(best_bulk / many, 2):22}"
            f"{turns[-1].result['batch_size'] or 'own':>5}  {1e3 * np.median(one):15.1f}  "
            f"{with_range(best_single / one, 2)}"
        )
