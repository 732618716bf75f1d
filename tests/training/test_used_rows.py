"""Adam on only the embedding rows that a run uses gives the update of Adam on the whole table."""

import numpy as np
import pytest
from helpers import TF1, largest_difference, weights
from samples import planted_rows

import bert_tf
from bert_tf.model.names import WORD_EMBEDDINGS
from bert_tf.training import used_rows
from bert_tf.training.optimizers import Optimizer
from bert_tf.weights.sources import open_model
from bert_tf.weights.tensor_files import read_tensors

OPTIONS = {"recipe": "paper", "eval_fraction": 0, "max_steps": 3, "train_batch_size": 8, "max_seq_length": 16}
OPTIONS |= {"learning_rate": 1e-3, "weight_decay": 0.5, "dropout": 0, "num_hidden_layers": 1}


def trained(folder, **options):
    bert_tf.fine_tune(TF1, planted_rows(24, seed=0), output_dir=folder, **OPTIONS, **options)
    return weights(folder), read_tensors(f"{folder}/checkpoints/step-00000003/optimizer.safetensors")


@pytest.fixture(scope="module")
def on_every_row(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(used_rows, "_MOST_USED", 0)
        return trained(tmp_path_factory.mktemp("dense") / "run")


@pytest.mark.slow
@pytest.mark.parametrize("options", [{}, {"num_replicas": 2, "xla": True, "gradient_accumulation_steps": 2}])
def test_weights_and_stored_slots_are_those_of_the_whole_table(on_every_row, monkeypatch, tmp_path, options):
    shapes, original = [], Optimizer.slot_arrays

    def slot_arrays(self):
        shapes.append(self.slots[f"{WORD_EMBEDDINGS}.adam_m"].shape)
        return original(self)

    monkeypatch.setattr(Optimizer, "slot_arrays", slot_arrays)
    found, slots = trained(tmp_path, **options)
    assert largest_difference(found, on_every_row[0]) < 1e-5 and largest_difference(slots, on_every_row[1]) < 1e-6
    start = open_model(str(TF1)).tensors[WORD_EMBEDDINGS]
    assert shapes[0][0] < len(start) / 4 and np.abs(found[WORD_EMBEDDINGS] - start).max(axis=1).all()
