"""The input pipeline, from record files to batches. Any step's batch is computed without replaying earlier ones."""

import contextlib
import copy
from collections.abc import Callable, Generator, Iterable, Sequence
from functools import lru_cache

import numpy as np
import tensorflow as tf

from bert_tf.model.config import BertConfig
from data_prep.io.console import InputError
from data_prep.records.reader import RecordLocations, RecordSet
from data_prep.text.sequences import Features

# Such a function changes a batch on the host. Its second argument is the first row's offset in the stream of examples.
Prepare = Callable[[Features, int], Features]

_GARDEN_NAMES = {"input_word_ids": "input_ids", "input_type_ids": "segment_ids"}


def _schema(record: bytes, path: str) -> dict[str, tf.io.FixedLenFeature]:
    try:
        features = tf.train.Example.FromString(record).features.feature
    except Exception:  # Each protobuf implementation has its own DecodeError.
        features = {}
    schema = {}
    for name, feature in features.items():
        if count := len(feature.int64_list.value) + len(feature.float_list.value):
            schema[name] = tf.io.FixedLenFeature([count], tf.float32 if feature.float_list.value else tf.int64)
    if missing := {"input_ids", "input_mask", "segment_ids"} - {_GARDEN_NAMES.get(name, name) for name in schema}:
        raise InputError(f"{path} does not hold BERT records: they have no {min(missing)}.")
    return schema


class Examples:
    """Reads records as arrays. It checks their ids against the model's tables, since XLA silently clamps a bad id."""

    def __init__(self, records: RecordSet, config: BertConfig) -> None:
        self.records, self.config = records, config
        self._prepare: Prepare | None = None
        self.count = records.num_records
        self._schema = _schema(records.read_block(0)[0], records.path_of(0))
        self.widths = {_GARDEN_NAMES.get(name, name): spec.shape[0] for name, spec in self._schema.items()}
        self._epoch = lru_cache(maxsize=2)(self._epoch_order)
        for block in np.unique(records.file_first_blocks)[:-1].tolist():  # A file of another shape fails early.
            self._parse(records.read_block(block), records.path_of(block))

    def prepared_by(self, prepare: Prepare) -> "Examples":
        examples = copy.copy(self)
        examples._prepare = prepare
        return examples

    def shuffled(self, steps: range, batch_size: int, rows: range, seed: int) -> Generator[Features, None, None]:
        """Yields the given `rows` of each step's global batch."""
        picks = (self._shuffled_picks(step, batch_size, rows, seed) for step in steps)
        return self._read(picks, (step * batch_size + rows.start for step in steps))

    def in_order(self, batches: Sequence[np.ndarray]) -> Generator[Features, None, None]:
        """Yields a batch for each array of record numbers."""
        return self._read(map(self._ordered_picks, batches), (int(indices[0]) for indices in batches))

    def _shuffled_picks(self, step: int, batch_size: int, rows: range, seed: int) -> RecordLocations:
        """Each epoch shuffles the blocks, and cuts the result into one lane for each row of the batch.

        So a batch draws on `batch_size` different blocks, every block is read once, and a worker reads only its lanes.
        """
        stream = step * batch_size + np.arange(rows.start, rows.stop)
        epochs, in_epoch = np.divmod(stream, self.count)
        step_in_epoch, lanes = np.divmod(in_epoch, batch_size)
        ranks = lanes * (self.count // batch_size) + np.minimum(lanes, self.count % batch_size) + step_in_epoch
        blocks, places = np.empty_like(ranks), np.empty_like(ranks)
        for epoch in np.unique(epochs).tolist():
            order, first_ranks = self._epoch(seed, epoch)
            in_this_epoch = epochs == epoch
            index = first_ranks.searchsorted(ranks[in_this_epoch], "right") - 1
            blocks[in_this_epoch] = order[index]
            places[in_this_epoch] = ranks[in_this_epoch] - first_ranks[index]
        return RecordLocations(blocks.tolist(), places.tolist())

    def _ordered_picks(self, indices: np.ndarray) -> RecordLocations:
        _, first_ranks = self._epoch(None, 0)
        blocks = first_ranks.searchsorted(indices, "right") - 1
        return RecordLocations(blocks.tolist(), (indices - first_ranks[blocks]).tolist())

    def _epoch_order(self, seed: int | None, epoch: int) -> tuple[np.ndarray, np.ndarray]:
        """Returns the epoch's order of blocks, and the rank of each block's first record in that order."""
        sizes = self.records.block_records
        order = np.arange(len(sizes)) if seed is None else np.random.default_rng([seed, epoch]).permutation(len(sizes))
        return order, np.cumsum(sizes[order]) - sizes[order]

    def _read(self, picks: Iterable[RecordLocations], positions: Iterable[int]) -> Generator[Features, None, None]:
        paths = self.records.paths
        with contextlib.closing(self.records.read(picks)) as batches:
            for records, position in zip(batches, positions, strict=True):
                batch = self._parse(records, paths[0] if len(paths) == 1 else "A record file")
                yield self._prepare(batch, position) if self._prepare else batch

    def _parse(self, records: list[bytes], path: str) -> Features:
        try:
            with tf.device("/cpu:0"):
                parsed = tf.io.parse_example(records, self._schema)
        except tf.errors.InvalidArgumentError:
            raise InputError(
                f"{path} holds records of another length or kind than the first of {self.records.paths[0]}. "
                "Use files that were written with the same flags."
            ) from None
        batch = {_GARDEN_NAMES.get(name, name): tensor.numpy() for name, tensor in parsed.items()}
        limits = {
            "input_ids": ("vocab_size", self.config.vocab_size),
            "masked_lm_ids": ("vocab_size", self.config.vocab_size),
            "segment_ids": ("type_vocab_size", self.config.type_vocab_size or 2),  # Without a table, none is read.
            "masked_lm_positions": ("sequence length", self.widths["input_ids"]),
        }
        for name, (limit_name, limit) in limits.items():
            if name not in batch:
                continue
            outside = batch[name][(batch[name] < 0) | (batch[name] >= limit)]
            if outside.size:
                raise InputError(
                    f"{path} has {outside[0]} among its {name}, but the {limit_name} is {limit}. "
                    "The records were made for another model or vocabulary."
                )
        return {name: values.astype(np.int32) if values.dtype == np.int64 else values for name, values in batch.items()}
