"""Reads pairs of an anchor and its positive, with any hard negatives."""

from collections.abc import Hashable, Iterable, Sequence

from bert_tf.tasks.embedding.options import EmbeddingOptions
from bert_tf.tasks.reader import Item, Reader, Split
from data_prep.datasets.cells import text_key
from data_prep.datasets.fields import column_usage, unused_columns
from data_prep.datasets.pairs import ANCHORS, POSITIVES, Pair, may_grade, pair_columns, pairs_of
from data_prep.io.console import InputError
from data_prep.io.sources import Source


class PairReader(Reader):
    options_class = EmbeddingOptions
    example_name = "pairs"

    def read(self, source: Source, role: str) -> Split:
        table = self.table(source, role, [*ANCHORS, *POSITIVES])
        columns = pair_columns(table)
        unused = unused_columns(table, columns, self.options) if role != "predict" else {}
        if name := next((name for name, cells in unused.items() if may_grade(name, cells)), None):
            raise InputError(
                f"{source.name}: every {table.columns[columns[1]]} counts as a match, but {name} may say that some are "
                f"none. Keep only the matches, as with `where={name}=1`, or pass `ignore_columns={name}`."
            )
        used = columns if role == "train" else columns[:2]  # The scores rank the positives alone.
        negatives = [table.columns[at] for at in columns[2:]]
        usage = None if role == "predict" else column_usage(table, used, self.options, known=negatives)
        table, pairs = pairs_of(table, used)
        return Split(role, pairs, table=table, usage=usage)

    def items(self, example: Pair) -> Iterable[Item]:
        anchor, positive, *negatives = example
        return [
            Item((anchor, positive), ("match",)),
            *(Item((anchor, text), ("no match",)) for text in negatives if text),
        ]

    def extra_keys(self, example: Pair) -> Iterable[tuple[str, ...]]:
        """A query that was trained on counts as seen, whichever passage it comes with."""
        return [] if self.as_original else [(text_key(example[0]),)]

    def groups(self, examples: Sequence[Pair]) -> Sequence[Hashable]:
        return [anchor if self.as_original else text_key(anchor) for anchor, *_ in examples]


READER = PairReader
