"""Reads a table's texts for masked-word training."""

from collections.abc import Iterable

from bert_tf.tasks.pretraining.options import MaskedWordOptions
from bert_tf.tasks.reader import Item, Reader, Split
from data_prep.datasets import user_data
from data_prep.datasets.fields import column_usage
from data_prep.datasets.texts import Example
from data_prep.io.sources import Source


class TextReader(Reader):
    options_class = MaskedWordOptions

    def read(self, source: Source, role: str) -> Split:
        names = user_data.ColumnNames.of(self.options)
        table = self.table(source, role, user_data.likely_columns(names), names.named)
        columns = user_data.find_columns(table, names, labelled=False)
        # Masked words are learned from any text, whatever its label, so that column gets no warning.
        usage = column_usage(table, [table.find([columns.text_column or ""])], self.options, known=columns.named)
        return Split(role, user_data.texts_of(table, columns), table=table, usage=usage)

    def stratum(self, example: Example) -> str:
        """Blank texts have no word to score. As the only group of their own stratum, they are never held out."""
        return "" if self.as_original or example.texts[0].strip() else "blank"

    def items(self, example: Example) -> Iterable[Item]:
        return [Item(example.texts[:1])]


READER = TextReader
