"""Writes pre-training records with any model's vocabulary. The command imports only this, and so starts soon."""

from bert_tf.weights.options import Vocabulary
from bert_tf.weights.sources import open_vocab, resolve_casing
from data_prep.options import Path, like
from data_prep.pretraining.create import RecordOptions, write_pretraining_records


class DataOptions(RecordOptions, Vocabulary):
    """Vocabulary"""

    vocab_file: Path = like(
        Vocabulary.vocab_file, help="A vocab.txt, or any model that has one (a hub name or a folder)."
    )


def write_records(options: DataOptions) -> list[str]:
    options.require("input_file", "output_file", "vocab_file")
    vocab, stated_casing = open_vocab(options.vocab_file)
    return write_pretraining_records(options, vocab, resolve_casing(options.do_lower_case, stated_casing, vocab))
