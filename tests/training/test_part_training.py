"""Low-rank adapters and frozen layers."""

import numpy as np
import pytest
from helpers import TF1, model_bytes, weights
from samples import ROWS

import bert_tf
from bert_tf.weights.sources import open_model
from bert_tf.weights.tensor_files import read_tensors

TABLE = [{"text": text, "label": label} for text, label in ROWS]
RUN = {"eval": TABLE, "train_batch_size": 6, "num_train_epochs": 2, "max_seq_length": 16, "save_checkpoints_steps": 2}


def changed(folder):
    start, end = open_model(str(TF1)).tensors, weights(folder)
    return {name: end[name] - start[name] for name in start.keys() & end.keys() if (start[name] != end[name]).any()}


def test_frozen_layers_stay_as_they_are_and_out_of_checkpoints(tmp_path):
    bert_tf.fine_tune(TF1, TABLE, freeze_layers=1, output_dir=tmp_path, **RUN)
    assert {".".join(name.split(".")[1:4]) for name in changed(tmp_path) if "pooler" not in name} == {"encoder.layer.1"}
    last = max(tmp_path.glob("checkpoints/step-*"))
    stored = [*read_tensors(f"{last}/trained.safetensors"), *read_tensors(f"{last}/optimizer.safetensors")]
    assert not any("embeddings" in name or "layer.0" in name for name in stored)
    with pytest.raises(bert_tf.InputError, match="only the part of a model"):
        bert_tf.load(last)


@pytest.mark.slow
def test_adapters_are_merged_at_their_rank_and_resume_exactly(tmp_path):
    def stop(report):
        if report["step"] == 5:
            raise ZeroDivisionError

    options = RUN | {"lora_rank": 2, "learning_rate": 1e-2, "num_replicas": 2}
    model = bert_tf.fine_tune(TF1, TABLE, output_dir=tmp_path / "whole", **options)
    in_blocks = {name: change for name, change in changed(tmp_path / "whole").items() if "pooler" not in name}
    assert len(in_blocks) == 10 and {np.linalg.matrix_rank(change, 1e-5) for change in in_blocks.values()} == {2}
    merged = bert_tf.load(tmp_path / "whole").evaluate(TABLE)
    assert merged["eval_loss"] == pytest.approx(model.scores["eval_loss"], abs=1e-5)
    with pytest.raises(ZeroDivisionError):
        bert_tf.fine_tune(TF1, TABLE, output_dir=tmp_path / "cut", callbacks=[stop], **options)
    resumed = bert_tf.fine_tune(TF1, TABLE, output_dir=tmp_path / "cut", **options)
    assert resumed.history[0]["step"] == 5 and model_bytes(tmp_path / "cut") == model_bytes(tmp_path / "whole")


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        (TF1, {"freeze_layers": 3}, "only 2 layers"),
        (TF1, {"freeze_layers": 2, "lora_rank": 2}, "needs a layer to adapt"),
        (None, {"lora_rank": 4, "bert_config_file": "tiny"}, "trained encoder"),
    ],
)
def test_a_part_that_cannot_be_trained_is_refused(model, options, message):
    with pytest.raises(bert_tf.InputError, match=message):
        bert_tf.fine_tune(model, TABLE, vocab_file=TF1, **options)
