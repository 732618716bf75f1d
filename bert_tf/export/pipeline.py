"""The graph steps that all tasks share: laying out tokens, sliding windows, and running the model in chunks."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from bert_tf.export.text.tokenizer_json import JsonGraphTokenizer
from bert_tf.export.text.tokens import GraphTokenizer, Tokens, at, spread
from bert_tf.export.text.wordpiece import PlainTokenizer
from bert_tf.model.encoder import Mode
from bert_tf.model.heads import TaskModel
from bert_tf.model.kernels import Tensors
from bert_tf.weights.stored import ModelSpec
from data_prep.text.sequences import Features, fit_columns, fit_pair
from data_prep.text.tokenizer_json import JsonVocab
from data_prep.text.vocab import Vocab

_ROWS_PER_CHUNK = 64
_MOST_COMPARED = 10_000  # To tell which text of a pair is longer, its tokens are counted up to this number.


class Segment(NamedTuple):
    """Ragged rows of token ids. Row `i` is `ids[firsts[i] : firsts[i] + counts[i]]`."""

    ids: tf.Tensor
    firsts: tf.Tensor
    counts: tf.Tensor

    def rows(self, indices: tf.Tensor) -> "Segment":
        return Segment(self.ids, tf.gather(self.firsts, indices), tf.gather(self.counts, indices))


class WindowBatch(NamedTuple):
    """The sliding windows of a batch of texts.

    `texts` [windows] holds the index of each window's text, and `segment` its tokens. `best` [windows, room] marks
    each token in the one window that gives it the most context.
    """

    texts: tf.Tensor
    segment: Segment
    best: tf.Tensor


def graph_tokenizer(vocab: Vocab, do_lower_case: bool) -> GraphTokenizer:
    return JsonGraphTokenizer(vocab) if isinstance(vocab, JsonVocab) else PlainTokenizer(vocab, do_lower_case)


def slide(tokens: Tokens | Segment, room: tf.Tensor, stride: int) -> WindowBatch:
    """Cuts texts into windows, as `data_prep.text.windows` does. `room` [texts] is a window's size in tokens."""
    step = tf.minimum(room, stride)
    texts, index = spread(1 + (tf.maximum(tokens.counts - room, 0) + step - 1) // step)
    skipped = index * tf.gather(step, texts)
    sizes = tf.minimum(tf.gather(room, texts), tf.gather(tokens.counts, texts) - skipped)
    firsts = tf.gather(tokens.firsts, texts) + skipped

    # A window scores a token by the context on its shorter side, and then by its own size.
    places = tf.range(tf.maximum(tf.reduce_max(sizes), 1))[None]
    token = tf.where(places < sizes[:, None], firsts[:, None] + places, -1)
    score = 100 * tf.minimum(places, sizes[:, None] - 1 - places) + sizes[:, None]
    # Of two windows with one score, the earlier wins.
    rank = tf.cast(score, tf.int64) * 2**32 - tf.cast(index, tf.int64)[:, None]
    best = (token >= 0) & (rank == at(tf.math.unsorted_segment_max(rank, token, tf.size(tokens.ids)), token))
    return WindowBatch(texts, Segment(tokens.ids, firsts, sizes), best)


class Pipeline:
    """Repeats a task's `Answerer` as graph ops.

    A subclass defines `__call__`, and an `example` request whose keys are that method's parameters.
    """

    def __init__(self, spec: ModelSpec, model: TaskModel) -> None:
        self.spec = spec
        self.model = model
        self.vocab = spec.required_vocab()
        self.template = self.vocab.template
        self.tokenize = graph_tokenizer(self.vocab, spec.do_lower_case)
        self.length = spec.text.max_seq_length or spec.config.max_length

    def prompted(self, texts: tf.Tensor) -> tf.Tensor:
        return tf.strings.join([prompt, texts]) if (prompt := self.spec.text.prompt) else texts

    @property
    def example(self) -> dict[str, list]:
        return {"text": ["A short text."]}

    @classmethod
    def token_example(cls) -> dict[str, np.ndarray]:
        """Returns a small request for the `tokens` signature, which fixes its inputs' names and ranks."""
        ones = np.ones((1, 2), np.int32)
        return {"input_ids": ones, "input_mask": ones, "segment_ids": 0 * ones}

    @classmethod
    def token_outputs(cls, model: TaskModel, features: Tensors) -> Tensors:
        return model(features, mode=Mode())

    def leading(self, texts: tf.Tensor) -> Segment:
        """Tokenizes the start of each text: all the tokens that a sequence can hold, and perhaps more."""
        ids, counts = self.tokenize.leading_ids(texts, self.length)
        return Segment(ids, tf.cumsum(counts, exclusive=True), counts)

    def with_full_counts(self, segments: Sequence[Segment], texts: Sequence[tf.Tensor]) -> list[Segment]:
        """Returns the segments of text pairs, with counts that show which of the two whole texts is longer.

        When `tokenizers` truncates both texts to an odd total, the longer one keeps the spare token. Two texts that
        both reach `_MOST_COMPARED` tokens are compared by their bytes.
        """
        if not (self.spec.text.library_pairs and self.template.room(self.length, 1) % 2):
            return list(segments)
        are_long = (segments[0].counts >= self.length) & (segments[1].counts >= self.length)
        most = max(_MOST_COMPARED, self.length)
        counts = [tf.minimum(self.tokenize.leading_ids(tf.where(are_long, each, ""), most)[1], most) for each in texts]
        are_huge = (counts[0] == most) & (counts[1] == most)
        counts[0] += tf.cast(are_huge & (tf.strings.length(texts[0]) > tf.strings.length(texts[1])), tf.int32)
        return [
            segment._replace(counts=tf.where(are_long, whole, segment.counts))
            for segment, whole in zip(segments, counts, strict=True)
        ]

    def joined(self, columns: list[Segment]) -> Segment:
        """Joins several text columns into one segment: as much of each as fits, with separators between them."""
        room = self.template.room(self.length, 0)
        kept = fit_columns(tf.stack([each.counts for each in columns], axis=1), room - (len(columns) - 1), tf)
        starts = tf.cumsum(kept + 1, axis=1, exclusive=True)
        places = tf.range(room)[None]
        ids = self.template.separator
        for index, column in enumerate(columns):
            within = places - starts[:, index, None]  # [rows, room]
            is_own = (within >= 0) & (within < kept[:, index, None])
            ids = tf.where(is_own, at(column.ids, column.firsts[:, None] + within), ids)
        return Segment(tf.reshape(ids, [-1]), tf.range(tf.shape(kept)[0]) * room, starts[:, -1] + kept[:, -1])

    def lay_out(self, first: Segment, second: Segment | None = None, paired: tf.Tensor | int = 1) -> Tensors:
        """Builds the model's inputs with the template's special tokens, padded to the longest row."""
        template = self.template
        first_counts = first.counts[:, None]
        counts = (first_counts, 0, 0) if second is None else (first_counts, second.counts[:, None], paired)
        sizes = template.size(*counts)
        second_starts = template.second_start(first_counts)
        columns = tf.range(tf.maximum(tf.reduce_max(sizes), 2))[None]
        real = columns < sizes
        in_second = columns >= second_starts
        ids = at(first.ids, first.firsts[:, None] + columns - 1)
        if second is not None:
            ids = tf.where(in_second, at(second.ids, second.firsts[:, None] + columns - second_starts), ids)
        for places, token in template.special_tokens(*counts):
            ids = tf.where(columns == places, token, ids)
        return {
            "input_ids": tf.where(real, ids, template.pad),
            "input_mask": tf.cast(real, tf.int32),
            "segment_ids": tf.where(real & in_second, template.second_segment, 0),
        }

    def truncated(self, first: Segment, second: Segment | None = None) -> Tensors:
        """Builds the model's inputs from texts or pairs, truncated to fit one sequence."""
        if second is None:
            return self.lay_out(first._replace(counts=tf.minimum(first.counts, self.template.room(self.length, 0))))
        as_library = bool(self.spec.text.library_pairs)
        paired = tf.cast((second.counts > 0) | as_library, tf.int32)
        kept = fit_pair(first.counts, second.counts, self.template.room(self.length, paired), tf, as_library)
        return self.lay_out(first._replace(counts=kept[0]), second._replace(counts=kept[1]), paired[:, None])

    def run(self, features: Tensors, call: Callable[..., Tensors] | None = None) -> Tensors:
        """Runs the model on the features, or runs `call` in its place."""
        with tf.device(None):  # Only the text steps are pinned to the CPU, and the model is not.
            return self._in_chunks(features, call or self.model)

    def _in_chunks(self, features: Tensors, call: Callable[..., Tensors]) -> Tensors:
        """Calls the model on a few rows at a time, so that memory stays bounded however large the request is."""
        model = tf.function(lambda rows: call(rows, mode=Mode()), autograph=False)
        forward = model.get_concrete_function({name: tf.TensorSpec([None, None], tf.int32) for name in features})
        shapes = {
            name: tf.TensorShape([None, *output.shape[1:]]) for name, output in forward.structured_outputs.items()
        }

        def run_chunk(
            index: tf.Tensor, results: dict[str, tf.TensorArray]
        ) -> tuple[tf.Tensor, dict[str, tf.TensorArray]]:
            start = index * _ROWS_PER_CHUNK
            outputs = forward({name: values[start : start + _ROWS_PER_CHUNK] for name, values in features.items()})
            return index + 1, {name: results[name].write(index, outputs[name]) for name in results}

        chunks = (tf.shape(features["input_ids"])[0] + _ROWS_PER_CHUNK - 1) // _ROWS_PER_CHUNK
        empty = {
            name: tf.TensorArray(tf.float32, chunks, infer_shape=False, element_shape=shape)
            for name, shape in shapes.items()
        }
        _, results = tf.while_loop(lambda index, _: index < chunks, run_chunk, (0, empty), parallel_iterations=1)
        return {name: tf.ensure_shape(array.concat(), shapes[name]) for name, array in results.items()}


class Servable(NamedTuple):
    """All that a signature or an export is made from."""

    spec: ModelSpec
    model: TaskModel
    pipeline: type[Pipeline]
    samples: Sequence[Features] = ()  # A format that calibrates does so on these inputs from real examples.
    fingerprint: str | None = None  # For a sentence encoder, this identifies the float weights.
