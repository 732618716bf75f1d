"""Writes each token's hidden states as JSON Lines, in the format of google-research/bert."""

import dataclasses
import json
import os
from collections import Counter
from collections.abc import Generator, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice

import numpy as np
import tensorflow as tf

from bert_tf.model.encoder import Mode
from bert_tf.model.kernels import Tensors
from bert_tf.tasks.loading import load_model
from bert_tf.training.cluster import Cluster
from bert_tf.training.inference import Inference
from bert_tf.weights.heads import SentenceHead
from bert_tf.weights.stored import StoredModel
from data_prep.datasets.texts import encode_texts
from data_prep.io import atomic
from data_prep.io.console import InputError, counted, note, progress
from data_prep.io.sources import Source
from data_prep.text.sequences import Features

_BATCHES_IN_MEMORY = 4


@dataclass(frozen=True)
class _InMemory:
    features: Features
    count: int

    def in_order(self, batches: Sequence[np.ndarray]) -> Generator[Features, None, None]:
        for indices in batches:
            yield {name: values[indices].astype(np.int32) for name, values in self.features.items()}


def _texts(source: Source) -> Iterator[tuple[str, str | None]]:
    for line in source.lines():
        first, separator, second = line.strip().rpartition(" ||| ")
        yield (first, second) if separator else (second, None)


def extract_features(
    cluster: Cluster,
    source: StoredModel,
    lines: Source,
    output_file: str,
    layers: list[int],
    length: int,
    batch_size: int,
) -> None:
    """`layers` index the Transformer blocks: 0 is the first and -1 the last."""
    spec = dataclasses.replace(source.spec, head=SentenceHead())
    depth = spec.config.num_hidden_layers
    tokenizer = spec.tokenizer()
    if outside := [layer for layer in layers if not -depth <= layer < depth]:
        raise InputError(f"`layers` has {outside[0]}, but the model has {depth} layers. Use {-depth} to {depth - 1}.")
    spec.check_length(length)
    total = sum(1 for _ in lines.lines(quiet=True))
    if not total:
        raise InputError(f"{lines.name} is empty.")
    with cluster.strategy.scope():
        encoder = load_model(spec, source, will_train=False, precision=cluster.hardware.precision).encoder

    def states(batch: Tensors, *, mode: Mode) -> Tensors:
        blocks = encoder.hidden_states(batch, mode, slice(1, None))
        return {"states": tf.cast(tf.stack([blocks[layer] for layer in layers], axis=2), tf.float32)}

    inference = Inference(cluster, states, lambda _, outputs: outputs)
    texts = _texts(lines)
    counts = Counter[str]()
    output = atomic.new_file(output_file) if cluster.is_chief else open(os.devnull, "wb")  # noqa: SIM115
    with cluster.explaining_faults(), output as file, progress("Extracting", total, " lines") as bar:
        while chunk := list(islice(texts, batch_size * _BATCHES_IN_MEMORY)):
            first_index = counts["sequences"]
            features = encode_texts(chunk, tokenizer, length, counts)
            outputs = inference(_InMemory(features, len(chunk)), batch_size, "")["states"]
            for row, size in enumerate(features["input_mask"].sum(axis=1)):
                tokens = [tokenizer.vocabulary.tokens[index] for index in features["input_ids"][row, :size]]
                values = outputs[row, :size].astype(np.float64).round(6).tolist()  # [tokens, layers, hidden]
                entries = [
                    {
                        "token": token,
                        "layers": [{"index": i, "values": v} for i, v in zip(layers, vectors, strict=True)],
                    }
                    for token, vectors in zip(tokens, values, strict=True)
                ]
                # The original spells it `linex_index`, and its readers expect that.
                file.write(json.dumps({"linex_index": first_index + row, "features": entries}).encode() + b"\n")
            bar.update(len(chunk))
    cut = f", {counts['truncated'] / total:.1%} of them truncated to {length} tokens" if counts["truncated"] else ""
    note(f"Wrote {output_file}: {counted(total, 'line')}{cut}.")
