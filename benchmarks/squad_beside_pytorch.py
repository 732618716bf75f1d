"""BERT-Tiny on SQuAD v1.1, by `run_squad.py` and by PyTorch on the same recipe. The two share only the scorer.

Run: python -m benchmarks.squad_beside_pytorch
"""

import json
import tempfile
from pathlib import Path
from typing import Any

import torch
import transformers
from official.nlp.tools import squad_evaluate_v1_1

from benchmarks.contestants.pytorch import adamw
from benchmarks.measure import DATA, TINY, bert_tf
from bert_tf.training.scores import mean_and_deviation, read_scores

_TRAIN, _DEV = DATA / "squad/train-v1.1.json", DATA / "squad/dev-v1.1.json"
_RATE, _EPOCHS, _BATCH, _LENGTH, _LONGEST_ANSWER, _SEEDS = 2e-4, 2, 16, 384, 30, range(3)
_INPUTS = ("input_ids", "token_type_ids", "attention_mask")


def ours(folder: Path, seed: int) -> float:
    places = f"--train_file={_TRAIN}", f"--predict_file={_DEV}", f"--output_dir={folder}/{seed}"
    recipe = f"--learning_rate={_RATE}", f"--num_train_epochs={_EPOCHS}", f"--train_batch_size={_BATCH}"
    actions = "--do_train", "--do_predict", "--predict_batch_size=32", "--optimizer=adamw"
    bert_tf("squad", f"--init_checkpoint={TINY}", *places, *recipe, *actions, f"--random_seed={seed}")
    return read_scores(f"{folder}/{seed}")["f1"]


def _windows(path: Path, tokenizer: Any) -> list[dict[str, Any]]:
    articles = json.loads(path.read_text())["data"]
    questions = [
        qa | {"context": p["context"]} for article in articles for p in article["paragraphs"] for qa in p["qas"]
    ]
    windows = []
    for question in questions:
        texts = question["question"], question["context"]
        rows = tokenizer(
            *texts, truncation="only_second", max_length=_LENGTH, stride=224, return_overflowing_tokens=True
        )
        answer = question["answers"][0]
        characters = answer["answer_start"], answer["answer_start"] + len(answer["text"]) - 1
        for index, encoding in enumerate(rows.encodings):
            span = [encoding.char_to_token(at, 1) for at in characters]
            inputs = {name: rows[name][index] for name in _INPUTS}
            windows.append(
                question | {"inputs": inputs, "encoding": encoding, "span": [0, 0] if None in span else span}
            )
    return windows


def _answers(model: Any, tokenizer: Any, windows: list[dict[str, Any]]) -> dict[str, str]:
    best: dict[str, tuple[float, str]] = {}
    for window in windows:
        outputs = model(**tokenizer.pad([window["inputs"]], return_tensors="pt"))
        first = window["encoding"].sequence_ids.index(1)
        sums = outputs.start_logits[0, first:-1, None] + outputs.end_logits[0, None, first:-1]
        sums[torch.ones_like(sums).triu().tril(_LONGEST_ANSWER - 1) == 0] = -torch.inf
        start, end = (window["encoding"].offsets[first + at] for at in divmod(int(sums.argmax()), len(sums)))
        found = float(sums.max()), window["context"][start[0] : end[1]]
        best[window["id"]] = max(found, best.get(window["id"], found))
    return {name: text for name, (_, text) in best.items()}


def pytorch(seed: int) -> float:
    torch.manual_seed(seed)
    tokenizer = transformers.BertTokenizer.from_pretrained(TINY)
    model = transformers.BertForQuestionAnswering.from_pretrained(TINY).train()
    windows = _windows(_TRAIN, tokenizer)
    order = torch.cat([torch.randperm(len(windows)) for _ in range(_EPOCHS)]).split(_BATCH)
    optimizer, steps = adamw(model, _RATE), len(order)
    rates = torch.optim.lr_scheduler.LambdaLR(
        optimizer, lambda at: at / (steps // 10) if at < steps // 10 else 1 - at / steps
    )
    for rows in order:
        starts, ends = torch.tensor([windows[row]["span"] for row in rows]).T
        inputs = tokenizer.pad([windows[row]["inputs"] for row in rows], return_tensors="pt")
        model(**inputs, start_positions=starts, end_positions=ends).loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        rates.step()
        optimizer.zero_grad()
    with torch.inference_mode():
        answers = _answers(model.eval(), tokenizer, _windows(_DEV, tokenizer))
    return 100 * squad_evaluate_v1_1.evaluate(json.loads(_DEV.read_text())["data"], answers)["final_f1"]


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        print(f"bert-tf: F1 {mean_and_deviation([ours(Path(scratch), seed) for seed in _SEEDS], 1)}", flush=True)
    print(f"PyTorch: F1 {mean_and_deviation([pytorch(seed) for seed in _SEEDS], 1)}")
