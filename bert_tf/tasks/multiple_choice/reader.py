"""Reads multiple-choice examples, from SWAG's columns or from a context with a list of choices."""

from collections.abc import Iterable

from bert_tf.tasks.reader import Item, Reader, Split
from data_prep.datasets.fields import column_usage
from data_prep.datasets.swag import SWAG_COLUMNS, choices_of
from data_prep.datasets.texts import Choices
from data_prep.io.sources import Source


class ChoiceReader(Reader):
    def read(self, source: Source, role: str) -> Split:
        table = self.table(source, role, [*SWAG_COLUMNS, "choices"])
        examples = choices_of(table, labelled=role != "predict")
        if role == "predict":
            return Split(role, examples, table=table)
        names = SWAG_COLUMNS if table.find(["choices"]) is None else ["context", "choices"]
        used = [table.find([name]) for name in (*names, "label")]
        return Split(role, examples, table=table, usage=column_usage(table, used, self.options, used[-1]))

    def items(self, example: Choices) -> Iterable[Item]:
        return [Item((example.context, *example.choices), (f"choice {example.label}",))]


READER = ChoiceReader
