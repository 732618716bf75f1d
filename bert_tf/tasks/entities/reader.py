"""Tagged words, from CoNLL's columns, from lists of words and tags, or from texts with spans."""

import dataclasses
import re
from collections.abc import Hashable, Iterable, Sequence
from itertools import accumulate, islice
from typing import Any

from bert_tf.tasks.entities.options import EntityOptions
from bert_tf.tasks.entities.settings import EntitySettings
from bert_tf.tasks.reader import Item, Reader, Split, Splits
from data_prep.datasets import conll, spans, user_data
from data_prep.datasets.cells import unpacked
from data_prep.datasets.conll import Sentence
from data_prep.datasets.fields import account_for
from data_prep.io.console import InputError, some, warn
from data_prep.io.delimited import HEADER_WITHIN
from data_prep.io.sources import Source
from data_prep.io.tables import WORKBOOKS, Table, is_json

_WORDS, _TAGS = ("words", "tokens"), ("tags", "ner_tags", "labels")


def is_table(source: Source, options: EntityOptions) -> bool:
    """Else it is in CoNLL's columns, which hold no lists."""
    if source.rows is not None or source.name.lower().endswith((".parquet", *WORKBOOKS)) or is_json(source.name):
        return True
    lines = [line for line in islice(source.lines(quiet=True), HEADER_WITHIN) if not line.startswith("# ")]
    has_lists = any(re.search(r"""\[\s*([\[{]\s*["'\d]|["'].*["'].*\])""", line) and "," in line for line in lines)
    is_one_column = source.name.lower().endswith(".csv") and lines[:1] == ["text"]
    return has_lists or is_one_column or bool(options.text_column)


def _lines_of(source: Source, sentences: list[Sentence]) -> Table:
    return Table(source, [], [(sentence.line, []) for sentence in sentences])


def _holds_words(table: Table, column: int) -> bool:
    """Prodigy has tokens too, as objects."""
    cell = unpacked(table.rows[0][1][column])
    return isinstance(cell, list) and all(isinstance(word, str) for word in cell)


class EntityReader(Reader):
    """Training learns the `labels`, and the settings in `cutting`, from its data."""

    options: EntityOptions
    options_class = EntityOptions
    example_name = "sentences"
    labels: tuple[str, ...] = ()

    def read_splits(self) -> Splits:
        self.cutting: dict[str, Any] = {}
        if not self.actions.do_train:
            self.labels = self.trained_spec("entities", "entity").head.labels
        return super().read_splits()

    def read(self, source: Source, role: str) -> Split:
        learns = role == "train" and self.actions.do_train
        in_columns = not is_table(source, self.options)
        split = self._of_columns(source, role) if in_columns else self._of_table(source, role, learns)
        sentences = conll.with_usual_spellings(list(split.examples), self.labels)
        if learns:
            self.labels, self.cutting = conll.labels_of(sentences), self.cutting or conll.how_words_are_cut(sentences)
            if len(self.labels) < 2:
                raise InputError(f"{source.name} marks no entities: every tag is {conll.OUTSIDE}.")
            if self.reads_documents and not sentences[-1].document:
                warn(f"{source.name} has no -DOCSTART- lines, so all of it counts as one document.")
        elif role != "predict" and split.table:
            conll.check_tags(sentences, self.labels, split.table, in_columns)
        return dataclasses.replace(split, examples=sentences)

    def _of_columns(self, source: Source, role: str) -> Split:
        options, labelled = self.options, role != "predict"
        if labelled and options.given("where", "label_column"):
            raise InputError(f"{source.name} has CoNLL's columns, which `where` and `label_column` cannot name.")
        sentences, account = conll.read_conll(source, labelled, options.word_column, options.tag_column)
        return Split(role, sentences, table=_lines_of(source, sentences), account=account)

    def _of_table(self, source: Source, role: str, learns: bool) -> Split:
        options = self.options
        named = user_data.ColumnNames.of(options).named
        table = self.table(source, role, ["text", *_WORDS], named).with_class_names()
        label_at = None
        if options.label_column and role != "predict":
            label_at = table.require(options.label_column, "Check `label_column`.")
        words_at = table.find([options.text_column] if options.text_column else _WORDS)
        if words_at is not None and _holds_words(table, words_at):
            return self._of_word_lists(table, role, words_at, table.find(_TAGS) if label_at is None else label_at)
        return self._of_spans(table, role, label_at, learns)

    def _of_word_lists(self, table: Table, role: str, words_at: int, tags_at: int | None) -> Split:
        account, document_at = None, table.find(["document"])
        if role == "predict":
            tags_at = None
        elif tags_at is None:
            raise InputError(
                f'{table.source.name} needs the lists "words" and "tags". It has: {some(table.columns, 12)}.'
            )
        else:
            account = account_for(table, [words_at, tags_at, document_at], self.options)
        sentences = conll.sentences_of_rows(table, words_at, tags_at, document_at)
        table = table._replace(rows=[table.rows[sentence.line] for sentence in sentences])
        return Split(role, sentences, table=table, account=account)

    def _of_spans(self, table: Table, role: str, spans_at: int | None, learns: bool) -> Split:
        given = user_data.ColumnNames(text_column=self.options.text_column)
        name, account = user_data.find_columns(table, given, labelled=False).text_column or "text", None
        text_at = table.require(name, "Check `text_column`.")
        if role == "predict":
            marked = [spans.Marked(number, str(text or ""), None) for number, text in table.column(text_at)]
        else:
            span_columns = spans.span_columns(table) if spans_at is None else [spans_at]
            account = account_for(table, [text_at, *span_columns], self.options)
            marked = spans.marked_texts(table, text_at, span_columns, self.options)
        if learns:  # Each text is read whole, line breaks and all.
            cuts_marks = spans.needs_marks_cut(marked)
            self.cutting = {"cuts_marks": cuts_marks, "cuts_unspaced": True, "document_context": None}
        sentences = spans.tagged_words(table.source, marked, self._cuts_marks)
        return Split(role, sentences, table=_lines_of(table.source, sentences), account=account)

    @property
    def _own(self) -> EntitySettings:
        return self.model.spec.settings(EntitySettings) if self.model else EntitySettings()

    @property
    def _cuts_marks(self) -> bool:
        return self.cutting.get("cuts_marks", bool(self._own.cuts_marks))

    @property
    def reads_documents(self) -> bool:
        return bool(self.options.given("document_context").get("document_context", self._own.document_context))

    def read_unlabelled(self, source: Source) -> list[Sentence]:
        """Numbered apart, so that no window holds both labelled words and these."""
        return [each._replace(document=-1 - each.document) for each in super().read_unlabelled(source)]

    def items(self, example: Sentence) -> Iterable[Item]:
        starts = [0, *accumulate(len(word) + 1 for word in example.words)]
        entities = conll.entities_of(example.tags or ())
        found = tuple((starts[first], starts[end] - 1, kind) for kind, first, end in entities)
        return [Item((" ".join(example.words),), (), found)]

    def groups(self, examples: Sequence[Sentence]) -> Sequence[Hashable]:
        return [each.document for each in examples] if self.reads_documents else super().groups(examples)


READER = EntityReader
