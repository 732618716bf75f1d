"""Trains sentence vectors with the InfoNCE loss, also known as multiple negatives ranking.

Each anchor must pick its positive from all candidates in the global batch. That couples the rows, so the batch is
worked through as in GradCache (Gao et al., 2021): one pass gives all vectors and the loss's gradient for each, and a
second pass takes those gradients through the model, a micro-batch at a time.
"""

import dataclasses
from collections import Counter
from collections.abc import Iterator
from typing import Self

import numpy as np

from bert_tf.lazy import tf
from bert_tf.report.content import Findings
from bert_tf.tasks.embedding.answerer import with_prompt_tokens
from bert_tf.tasks.embedding.findings import worst_ranked
from bert_tf.tasks.embedding.options import EmbeddingOptions
from bert_tf.tasks.grades import Grades, graded_rows
from bert_tf.tasks.problem import TEACHER, Evaluation, Problem, split_into_sequences
from bert_tf.tasks.reader import Split
from bert_tf.tasks.recipe import Workload
from bert_tf.training.objective import Objective, Tensor, Tensors, one_weight_each
from bert_tf.training.scores import Scores
from bert_tf.weights.heads import SentenceHead
from bert_tf.weights.sentence_files import prompt_names_by_role, similarity_of
from bert_tf.weights.stored import ModelSpec, StoredModel, TextSettings
from data_prep.datasets.texts import encode_texts
from data_prep.io.console import InputError, warn
from data_prep.text.sequences import Features

_SCALE = 20.0  # Logits are cosines times this, as in sentence-transformers.
_ROWS_PER_SLAB = 1024
_FEWEST_TO_JUDGE = 10  # With fewer candidates, the ranks cannot show that a model learned nothing.


def _log_probabilities(vectors: Tensor, ids: Tensor) -> Tensor:
    """Returns each anchor's log-softmax over all candidates: [rows, texts, size] -> [rows, candidates].

    A row's texts are its anchor, its positive and its negatives. `ids` [rows, texts] are equal for equal texts, and
    0 for padding.
    """
    vectors = tf.math.l2_normalize(vectors, axis=-1)
    rows = ids.shape[0]
    candidates, candidate_ids = (tf.concat(tf.unstack(each[:, 1:], axis=1), 0) for each in (vectors, ids))
    # A text that is a positive of this anchor, in any row, is never used as its negative.
    same_anchor = tf.cast(ids[:, :1] == ids[None, :, 0], tf.float32)
    is_positive = same_anchor @ tf.cast(ids[:, 1:2] == candidate_ids, tf.float32) > 0
    is_own = tf.range(rows)[:, None] == tf.range(candidates.shape[0])
    logits = _SCALE * tf.matmul(vectors[:, 0], candidates, transpose_b=True)
    return tf.nn.log_softmax(tf.where(is_own | ~(is_positive | (candidate_ids == 0)), logits, -1e4))


def _info_nce_losses(batch: Tensors, vectors: Tensor) -> Tensor:
    """[rows]. Distillation adds the KL divergence over the candidates, so a teacher's vectors may have any size."""
    ids = batch["text_ids"]
    student = _log_probabilities(vectors, ids)
    losses = -tf.gather(student, tf.range(ids.shape[0]), batch_dims=1)
    if (teacher_vectors := batch.get(f"{TEACHER}embedding")) is None:
        return losses
    teacher = _log_probabilities(tf.reshape(teacher_vectors, [*ids.shape, -1]), ids)
    return losses * batch["is_labelled"][:, 0] + tf.reduce_sum(tf.exp(teacher) * (teacher - student), axis=1)


def _cached_gradients(batch: Tensors, outputs: Tensors) -> Tensors:
    """GradCache's first pass, over the whole global batch."""
    vectors = outputs["embedding"]
    with tf.GradientTape() as tape:
        tape.watch(vectors)
        losses = _info_nce_losses(batch, vectors)
    return {"row_losses": losses, "vector_gradients": tape.gradient(losses, vectors)}


def _losses(batch: Tensors, outputs: Tensors) -> Tensors:
    """GradCache's second pass. The value is the row's own loss, and the gradient is the cached one."""
    surrogate = tf.reduce_sum(outputs["embedding"] * batch["vector_gradients"], axis=(1, 2))
    return {"loss": batch["row_losses"] + (surrogate - tf.stop_gradient(surrogate))}


def _prompts_by_role(text: TextSettings) -> tuple[str, str]:
    """Returns the prompt for anchors (queries), and the one for candidates (documents)."""
    query, document = (dataclasses.replace(text, prompt_name=name).prompt for name in prompt_names_by_role(text))
    return query, document


class Retrieval(Problem):
    options: EmbeddingOptions
    objective = Objective(one_weight_each, _losses, _cached_gradients)
    headline = "eval_mrr"
    distilled_outputs = ("embedding",)
    scores_before_training = True
    follows_prompt = True

    def describe(self) -> ModelSpec:
        """A sentence encoder keeps its pooling, its length and its prompts. Any other model pools by the mean."""
        if self.options.corpus is not None:
            raise InputError("`corpus` is for training. To score a model against one, build an index with it.")
        if given := self.options.given("qrels", "text_column", "id_column"):
            raise InputError(f"`{next(iter(given))}` describes a `corpus`. Pairs have the columns anchor and positive.")
        own = self.source.spec
        spec = self.spec_with()
        if own.head.task == self.task and (own.text.max_seq_length or not self.actions.do_train):
            spec = own.with_text(max_seq_length=own.text.max_seq_length or spec.text.max_seq_length)
            spec = spec.with_text(**self.options.given("max_seq_length"))
        else:
            spec = dataclasses.replace(spec, head=SentenceHead(pooling="mean"))
        spec = spec.with_head(**self.options.given("pooling", "normalize"))
        head = spec.head_as(SentenceHead)
        if not head.has_known_pooling or self.options.bilstm_layers:
            raise InputError(f"Sentence vectors need a `pooling` that bert-tf has, not {head.pooling}, and no BiLSTM.")
        self.prompts = _prompts_by_role(spec.text)
        # `_begun_with` holds a resumed run's settings, and is empty in a new run.
        if self._begun_with and "prompts_by_role" not in self._begun_with:
            # A run that version 0.2 began resumes as it began: with one prompt for both roles, and whole vectors.
            self.prompts = spec.text.prompt, spec.text.prompt
            spec = spec.with_head(truncate_dim=0)
        if head.skips_prompt and set(self.prompts) != {spec.text.prompt}:
            warn("The model pools without its prompts, so every text here gets the default prompt, not its role's.")
            self.prompts = spec.text.prompt, spec.text.prompt
        if (similarity := similarity_of(spec)) != "cosine" and not head.normalize:
            warn(f"The model's similarity_fn_name is {similarity}, but bert-tf trains and scores by the cosine.")
        return with_prompt_tokens(spec)

    def refine_workload(self, work: Workload) -> Workload:
        """Rules out cross-validation, since vectors from different folds' models cannot be ranked together."""
        return work._replace(rows=len(self.train[0].examples), can_cross_validate=False)

    def learned_nothing(self, scored: Evaluation) -> bool:
        ranks = self._ranks(scored.outputs)
        candidates = len(np.unique(scored.outputs["ids"][:, 1]))
        # By chance, the mean rank is about half the number of candidates.
        return candidates >= _FEWEST_TO_JUDGE and ranks.mean() > 0.4 * candidates

    def for_teacher(self, source: StoredModel, spec: ModelSpec) -> Self:
        other = super().for_teacher(source, spec)
        if spec.head_as(SentenceHead).skips_prompt:
            other.prompts = spec.text.prompt, spec.text.prompt
        else:
            other.prompts = _prompts_by_role(spec.text)
        return other

    @property
    def record_settings(self) -> dict[str, object]:
        by_role = None if set(self.prompts) == {self.spec.text.prompt} else list(self.prompts)
        return super().record_settings | {"prompt": self.spec.text.prompt, "prompts_by_role": by_role}

    def features(self, split: Split, counts: Counter[str]) -> Iterator[Features]:
        """A record holds `width` texts end to end: the anchor, the positive, and in training the padded negatives."""
        width = max(len(list(filter(None, pair))) for pair in split.examples) if split.role == "train" else 2
        query_prompt, document_prompt = self.prompts
        ids = {"": 0}
        for at in range(0, len(split.examples), _ROWS_PER_SLAB):
            padded = ((*pair, *[""] * width)[:width] for pair in split.examples[at : at + _ROWS_PER_SLAB])
            texts = [text for pair in padded for text in pair]
            prompted = (
                ((document_prompt if place % width else query_prompt) + text, None) for place, text in enumerate(texts)
            )
            features = encode_texts(prompted, self.tokenizer, self.length, counts)
            features["text_ids"] = np.array([ids.setdefault(text, len(ids)) for text in texts])
            yield {name: values.reshape(len(texts) // width, -1) for name, values in features.items()}

    def prepare(self, batch: Features, position: int) -> Features:
        return split_into_sequences(batch, self.length)

    def collect(self, batch: Features, outputs: Features) -> Features:
        vectors = outputs["embedding"]
        return {
            "vectors": vectors / np.linalg.norm(vectors, axis=-1, keepdims=True).clip(1e-6),
            "ids": batch["text_ids"],
        }

    def _ranks(self, outputs: Features) -> np.ndarray:
        """Ranks each row's positive among all distinct positives, leaving out its anchor's other ones.

        The best rank is 1, and a tie counts against the row.
        """
        vectors, ids = outputs["vectors"], outputs["ids"]
        _, firsts, own = np.unique(ids[:, 1], return_index=True, return_inverse=True)
        candidates = vectors[firsts, 1]
        ranks = []
        for row, anchor in enumerate(vectors[:, 0]):
            cosines = candidates @ anchor
            rivals = cosines >= cosines[own[row]]
            rivals[own[ids[:, 0] == ids[row, 0]]] = False
            ranks.append(1 + rivals.sum())
        return np.array(ranks)

    def findings(self, split: Split, outputs: Features) -> Findings:
        return Findings(worst_ranked(split, outputs, self._ranks(outputs)))

    def grades(self, split: Split, outputs: Features) -> Grades:
        answers = [
            {"label": "rank 1", "predicted": f"rank {n}", "credit": 1 / n} for n in self._ranks(outputs).tolist()
        ]
        return Grades("text", "mrr", (), graded_rows(self.reader, split, answers))

    def score(self, split: Split, outputs: Features) -> Scores:
        ranks = self._ranks(outputs)
        recalls = {f"eval_recall_at_{top}": float((ranks <= top).mean()) for top in (1, 10)}
        return {"eval_mrr": float((1 / ranks).mean()), **recalls, "eval_examples": len(ranks)}


PROBLEM = Retrieval
