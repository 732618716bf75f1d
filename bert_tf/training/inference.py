"""Runs a model over every record once, on all replicas, for evaluation and prediction."""

from collections import defaultdict
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from typing import Any, Protocol

import numpy as np
import tensorflow as tf

from bert_tf.model.encoder import Mode
from bert_tf.model.kernels import Tensors
from bert_tf.training.batches import Prepare
from bert_tf.training.cluster import Cluster
from bert_tf.training.feed import Feed
from bert_tf.training.grappler import repeatable_sums
from data_prep.io.console import progress
from data_prep.text.sequences import Features

# Such a function takes a batch and the model's outputs, and returns what to keep, as tensors [batch, ...].
Collect = Callable[[Tensors, Tensors], Tensors]

_BATCHES_PER_TRANSFER = 32


class Rows(Protocol):
    @property
    def count(self) -> int: ...

    def in_order(self, batches: Sequence[np.ndarray]) -> Generator[Features, None, None]: ...


class RowsInMemory:
    """Holds features that are read only once, and yields them in the shapes and types that records would have."""

    def __init__(self, slabs: Iterable[Features], prepare: Prepare = lambda batch, _: batch) -> None:
        parts = list(slabs)
        self._prepare = prepare
        self.count = sum(len(part["input_ids"]) for part in parts)
        self.features = {
            name: np.concatenate([part[name] for part in parts]).reshape(self.count, -1) for name in parts[0]
        }

    def in_order(self, batches: Sequence[np.ndarray]) -> Generator[Features, None, None]:
        types = {name: np.float32 if values.dtype.kind == "f" else np.int32 for name, values in self.features.items()}
        for rows in batches:
            batch = {name: values[rows].astype(types[name]) for name, values in self.features.items()}
            yield self._prepare(batch, int(rows[0]))


class Inference:
    """`collect` runs on the device, or with `on_host`, on NumPy arrays."""

    def __init__(
        self, cluster: Cluster, model: Callable[..., Tensors], collect: Collect, on_host: bool = False
    ) -> None:
        self.cluster = cluster
        self._collect_on_host = collect if on_host else None
        mode = Mode(skip_padding=not cluster.xla)

        def forward(batch: Tensors) -> Any:
            outputs = model(batch, mode=mode)
            return (batch, outputs) if on_host else collect(batch, outputs)

        self.forward = tf.function(forward, jit_compile=True, autograph=False) if cluster.compiles else forward
        self.step = tf.function(self._step, autograph=False)

    def _step(self, iterator: Iterator[Tensors]) -> Any:
        strategy = self.cluster.strategy
        # Given a compiled function directly, `run` would trace it once, with the first replica's weights for all.
        outputs = strategy.run(lambda batch: self.forward(batch), args=(next(iterator),))
        return tf.nest.map_structure(lambda values: strategy.gather(values, axis=0), outputs)

    def _collected(self, iterator: Iterator[Tensors]) -> Features:
        found = tf.nest.map_structure(lambda values: values.numpy(), self.step(iterator))
        return self._collect_on_host(*found) if self._collect_on_host else found

    def __call__(self, examples: Rows, batch_size: int, label: str, max_batches: int | None = None) -> Features:
        """Returns one row for each record, in order. Every process gets all of them."""
        count = min(examples.count, max_batches * batch_size) if max_batches else examples.count
        batch_size += -batch_size % self.cluster.replicas
        rows = np.array(self.cluster.local_rows(batch_size))
        starts = range(0, count, batch_size)
        # The last record fills up the last batch, and its repeats are cut off below.
        batches = examples.in_order([np.minimum(start + rows, count - 1) for start in starts])
        results = defaultdict(list)
        with (
            progress(label, count, " examples", leave=False, disable=not (label and self.cluster.is_chief)) as bar,
            Feed(self.cluster, batches) as feed,
            repeatable_sums(),
        ):
            feed.prefetch(min(_BATCHES_PER_TRANSFER, len(starts)))
            for done in range(0, len(starts), _BATCHES_PER_TRANSFER):
                transfer = feed.take()
                feed.prefetch(min(_BATCHES_PER_TRANSFER, len(starts) - done - transfer.steps))
                for start in starts[done : done + transfer.steps]:
                    for name, values in self._collected(transfer.iterator).items():
                        results[name].append(values)
                    bar.update(min(batch_size, count - start))
        return {name: np.concatenate(parts)[:count] for name, parts in results.items()}
