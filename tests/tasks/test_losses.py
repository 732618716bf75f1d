"""The losses beyond the paper's, against PyTorch and sentence-transformers, and however a batch is split."""

import dataclasses

import numpy as np
import pytest
import tensorflow as tf
import torch
from helpers import TF1, largest_difference
from samples import DOCUMENTS
from sentence_transformers import SentenceTransformer
from sentence_transformers.sentence_transformer.losses import MultipleNegativesRankingLoss

import bert_tf
from bert_tf.tasks.classification.targets import SeveralLabels
from bert_tf.tasks.embedding.problem import Retrieval
from bert_tf.tasks.loading import load_model
from bert_tf.training.cluster import Cluster
from bert_tf.training.gradients import Execution, Gradients
from bert_tf.training.optimizers import Optimizer
from bert_tf.training.options import Hardware, Schedule
from bert_tf.training.step import Counters, Stepper
from bert_tf.weights.folder import write_folder
from bert_tf.weights.heads import ClassifierHead, SentenceHead
from bert_tf.weights.options import ModelChanges
from bert_tf.weights.sources import open_model
from bert_tf.weights.stored import StoredModel
from bert_tf.weights.transfer import tensors_of

TEXTS = [sentence for document in DOCUMENTS for sentence in document][:24]
SCHEDULE = Schedule(learning_rate=1e-3, num_train_steps=10, num_warmup_steps=0, max_grad_norm=1e9, optimizer="adamw")


def one_step(head, objective, batch, replicas=1, size=8):
    """The model before the step, the loss, and a tenth of the gradients."""
    source = open_model(str(TF1), ModelChanges(dropout=0))
    spec, cluster = dataclasses.replace(source.spec, head=head), Cluster(Hardware(num_replicas=replicas))
    with cluster.strategy.scope():
        gradients = Gradients(load_model(spec, source, will_train=True), objective, Execution(size))
        stepper = Stepper(cluster, gradients, Optimizer(gradients.weights, SCHEDULE), Counters("float32"))
    before = StoredModel(spec, tensors_of(gradients.model), "")
    loss = stepper.run(cluster.distribute([batch])).loss
    return before, loss, {name: slot.numpy() for name, slot in stepper.optimizer.slots.items() if name.endswith("_m")}


@pytest.mark.slow
def test_the_multi_label_loss_is_pytorchs_on_any_number_of_replicas(tmp_path):
    from transformers import AutoModelForSequenceClassification

    targets = np.random.default_rng(0).integers(2, size=(8, 3)).astype(np.float32)
    batch = bert_tf.load(TF1).tokenize(TEXTS[:8]) | {"label_ids": targets}
    work = ClassifierHead(labels=("a", "b", "c"), output="sigmoid"), SeveralLabels().objective, batch
    model, loss, gradients = one_step(*work)
    write_folder(str(tmp_path), model.spec, model.tensors)
    inputs = [torch.tensor(batch[name]) for name in ("input_ids", "input_mask")]
    theirs = AutoModelForSequenceClassification.from_pretrained(tmp_path)(*inputs, labels=torch.tensor(targets))
    _, split_loss, split_gradients = one_step(*work, replicas=2, size=4)
    assert [loss, split_loss] == pytest.approx([theirs.loss.item()] * 2, abs=1e-5)
    assert largest_difference(gradients, split_gradients) < 1e-6


@pytest.mark.slow
@pytest.mark.parametrize("width", [3, 5])
def test_the_contrastive_loss_is_sentence_transformers_however_the_batch_is_split(tmp_path, width):
    texts = [f"{TEXTS[at % 24]} {TEXTS[at // 24]}" for at in range(8 * width)]
    batch = {name: values.reshape(8, width, -1) for name, values in bert_tf.load(TF1).tokenize(texts).items()}
    batch["text_ids"] = np.arange(1, 8 * width + 1, dtype=np.int32).reshape(8, width)
    work = SentenceHead(pooling="mean"), Retrieval.objective, batch
    model, loss, gradients = one_step(*work)
    write_folder(str(tmp_path), model.spec, model.tensors)
    encoder = SentenceTransformer(str(tmp_path)).eval()
    theirs = MultipleNegativesRankingLoss(encoder)([encoder.preprocess(texts[at::width]) for at in range(width)], None)
    theirs.backward()
    words = encoder[0].auto_model.embeddings.word_embeddings.weight.grad.numpy()
    assert np.allclose(10 * gradients["bert.embeddings.word_embeddings.weight.adam_m"], words, atol=1e-6)
    _, split_loss, split_gradients = one_step(*work, replicas=2, size=2)
    assert [loss, split_loss] == pytest.approx([theirs.item()] * 2, abs=1e-5) and np.abs(words).max() > 1e-4
    assert largest_difference(gradients, split_gradients) < 1e-5


def test_a_repeated_positive_is_no_negative():
    vectors = np.array([[[1, 0], [1, 0]], [[1, 0], [1, 0]], [[0, 1], [0, 1]]], np.float32)

    def losses(ids):
        return Retrieval.objective.joint({"text_ids": tf.constant(ids)}, {"embedding": tf.constant(vectors)})

    assert np.allclose(losses([[1, 2], [3, 2], [4, 5]])["row_losses"], 0, atol=1e-6)
    assert np.allclose(losses([[1, 2], [1, 3], [4, 5]])["row_losses"], 0, atol=1e-6)
    assert np.allclose(losses([[1, 2], [3, 6], [4, 5]])["row_losses"], [np.log(2), np.log(2), 0], atol=1e-6)
