"""Reads tagged words from CoNLL's columns, from lists of words and tags, or from texts with spans."""

import dataclasses
import re
from collections.abc import Hashable, Iterable, Sequence
from itertools import accumulate, islice
from typing import Any

from bert_tf.tasks.entities.options import EntityOptions
from bert_tf.tasks.entities.settings import EntitySettings
from bert_tf.tasks.reader import Item, Reader, Split, Splits
from data_prep.datasets import conll, spans, user_data
from data_prep.datasets.cells import text_of, unpacked
from data_prep.datasets.fields import column_usage
from data_prep.datasets.tag_tables import sentences_of_rows, with_a_row_for_each_sentence
from data_prep.datasets.tags import (
    OUTSIDE,
    Sentence,
    check_tags,
    entities_of,
    label_ids,
    labels_of,
    with_usual_spellings,
    without_types,
)
from data_prep.datasets.word_cuts import how_words_are_cut
from data_prep.io.console import InputError, some, warn
from data_prep.io.delimited import HEADER_WITHIN, column_key
from data_prep.io.sources import Source
from data_prep.io.tables import Table, check_layout_may_be_known, has_records
from data_prep.options import comma_list

# These columns hold a sentence's list of words, and its list of tags.
_WORDS = ("words", "tokens")
_TAGS = ("tags", "ner_tags", "labels")
# These are the columns of a table with a word on each row, as `column_key` spells them.
_WORD = ("word", "token", "words", "tokens")
_TAG = ("tag", "ner", "nertag", "label", "tags", "nertags", "labels", "bio")
_SENTENCE = ("sentence#", "sentenceid", "sentence", "sentid", "sentenceidx", "sentenceno", "sentencenumber")


def is_table(source: Source, options: EntityOptions) -> bool:
    """Whether the source is a table. Otherwise it is in CoNLL's columns, which hold no lists."""
    if has_records(source):
        return True
    check_layout_may_be_known(source)
    lines = [line for line in islice(source.lines(quiet=True), HEADER_WITHIN) if not line.startswith("# ")]
    has_lists = any(re.search(r"""\[\s*([\[{]\s*["'\d]|["'].*["'].*\])""", line) and "," in line for line in lines)
    is_one_column = source.name.lower().endswith(".csv") and lines[:1] == ["text"]
    headers = [set(map(column_key, re.split("[,;|\t]", line.replace('"', "")))) for line in lines[:5]]
    has_word_rows = any(header & set(_WORD) and header & {*_TAG, *_SENTENCE} for header in headers)
    return has_lists or is_one_column or has_word_rows or bool(options.text_column)


def _lines_of(source: Source, sentences: list[Sentence]) -> Table:
    """Returns a table without cells, which only gives each sentence's line for messages and reports."""
    return Table(source, [], [(sentence.line, []) for sentence in sentences])


def _holds_words(table: Table, column: int) -> bool:
    """Whether the column holds lists of strings. Prodigy also has a column of tokens, but those are objects."""
    cell = unpacked(table.rows[0][1][column])
    return isinstance(cell, list) and all(isinstance(word, str) for word in cell)


class EntityReader(Reader):
    """Reading the training data sets the `labels`, and the `EntitySettings` in `learned_settings`."""

    options: EntityOptions
    options_class = EntityOptions
    example_name = "sentences"
    labels: tuple[str, ...] = ()

    def read_splits(self) -> Splits:
        self.learned_settings: dict[str, Any] = {}
        if not self.actions.do_train:
            self.labels = self.trained_spec("entities", "entity").head.labels
        return super().read_splits()

    def read(self, source: Source, role: str) -> Split:
        learns = role == "train" and self.actions.do_train
        is_conll = not is_table(source, self.options)
        split = self._of_conll(source, role) if is_conll else self._of_table(source, role, learns)
        sentences = with_usual_spellings(without_types(split.examples, self._skipped_types), self.labels)
        if learns:
            self.labels = labels_of(sentences)
            self.learned_settings = self.learned_settings or how_words_are_cut(sentences)
            if len(self.labels) < 2:
                raise InputError(f"{source.name} marks no entities: every tag is {OUTSIDE}.")
            if self.reads_documents and not sentences[-1].document:
                warn(f"{source.name} has no -DOCSTART- lines, so all of it counts as one document.")
        elif role != "predict" and split.table:
            tags = labels_of(sentences)[1:]
            known = label_ids(self.labels)
            if self.admits_new_labels and any(tag in known for tag in tags):
                self.labels += tuple(tag for tag in tags if tag not in known)
            check_tags(sentences, self.labels, split.table, is_conll)
        return dataclasses.replace(split, examples=sentences)

    def _of_conll(self, source: Source, role: str) -> Split:
        options = self.options
        labelled = role != "predict"
        if labelled and options.given("where", "label_column"):
            raise InputError(f"{source.name} has CoNLL's columns, which `where` and `label_column` cannot name.")
        sentences, usage = conll.read_conll(source, labelled, options.word_column, options.tag_column)
        return Split(role, sentences, table=_lines_of(source, sentences), usage=usage)

    def _of_table(self, source: Source, role: str, learns: bool) -> Split:
        """Tries three layouts in turn: lists of words, a word on each row, and texts with spans."""
        options = self.options
        named = user_data.ColumnNames.of(options).named
        table = self.table(source, role, ["text", *_WORD], named).with_class_names()
        label_at = None
        if options.label_column and role != "predict":
            label_at = table.require(options.label_column, "Check `label_column`.")
        words_at = table.find([options.text_column] if options.text_column else _WORDS)
        if words_at is not None and _holds_words(table, words_at):
            return self._of_word_lists(table, role, words_at, table.find(_TAGS) if label_at is None else label_at)
        word_at = table.find([options.text_column] if options.text_column else _WORD)
        if word_at is not None and all(len(text_of(cell).split()) < 2 for _, cell in table.column(word_at)[:100]):
            tag_at = table.find(_TAG) if label_at is None else label_at
            if tag_at is None or not any(isinstance(unpacked(cell), list) for _, cell in table.column(tag_at)):
                return self._of_word_rows(table, role, word_at, tag_at)
        return self._of_spans(table, role, label_at, learns)

    def _of_word_rows(self, table: Table, role: str, word_at: int, tag_at: int | None) -> Split:
        usage = None
        sentence_at = table.find(_SENTENCE)
        if role == "predict":
            tag_at = None
        elif tag_at is None:
            raise InputError(f"{table.source.name} has a word on each row. Name its tags with `label_column`.")
        else:
            usage = column_usage(table, [word_at, tag_at, sentence_at], self.options, known=["pos", "chunk"])
        table = with_a_row_for_each_sentence(table, word_at, tag_at, sentence_at)
        sentences = sentences_of_rows(table, 0, None if tag_at is None else 1, None)
        return Split(role, sentences, table=table, usage=usage)

    def _of_word_lists(self, table: Table, role: str, words_at: int, tags_at: int | None) -> Split:
        usage = None
        document_at = table.find(["document"])
        if role == "predict":
            tags_at = None
        elif tags_at is None:
            raise InputError(
                f'{table.source.name} needs the lists "words" and "tags". It has: {some(table.columns, 12)}.'
            )
        else:
            usage = column_usage(table, [words_at, tags_at, document_at], self.options)
        sentences = sentences_of_rows(table, words_at, tags_at, document_at)
        table = table._replace(rows=[table.rows[sentence.line] for sentence in sentences])
        return Split(role, sentences, table=table, usage=usage)

    def _of_spans(self, table: Table, role: str, spans_at: int | None, learns: bool) -> Split:
        given = user_data.ColumnNames(text_column=self.options.text_column)
        name = user_data.find_columns(table, given, labelled=False).text_column or "text"
        usage = None
        text_at = table.require(name, "Check `text_column`.")
        if role == "predict":
            marked = [spans.Marked(number, str(text or ""), None) for number, text in table.column(text_at)]
        else:
            span_columns = spans.span_columns(table) if spans_at is None else [spans_at]
            usage = column_usage(table, [text_at, *span_columns], self.options)
            marked = spans.marked_texts(table, text_at, span_columns, self.options)
            if self._skipped_types:
                marked = spans.without_types(marked, self._skipped_types)
        if learns:  # Each text is read whole, line breaks and all.
            cuts_marks = spans.needs_marks_cut(marked)
            self.learned_settings = {"cuts_marks": cuts_marks, "cuts_unspaced": True, "document_context": None}
        sentences = spans.tagged_words(table.source, marked, self._cuts_marks, table.is_partly_judged)
        if learns:
            spans.check_nesting(table.source, sentences)
        return Split(role, sentences, table=_lines_of(table.source, sentences), usage=usage)

    @property
    def _skipped_types(self) -> list[str]:
        return comma_list(self.options.skip_labels)

    @property
    def _stored_settings(self) -> EntitySettings:
        return self.model.spec.settings(EntitySettings) if self.model else EntitySettings()

    @property
    def _cuts_marks(self) -> bool:
        return self.learned_settings.get("cuts_marks", bool(self._stored_settings.cuts_marks))

    @property
    def reads_documents(self) -> bool:
        return bool(
            self.options.given("document_context").get("document_context", self._stored_settings.document_context)
        )

    def read_unlabelled(self, source: Source) -> list[Sentence]:
        """Gives the documents negative numbers, so that no window holds both labelled and unlabelled words."""
        return [each._replace(document=-1 - each.document) for each in super().read_unlabelled(source)]

    def items(self, example: Sentence) -> Iterable[Item]:
        starts = [0, *accumulate(len(word) + 1 for word in example.words)]
        entities = entities_of(example.tags or ())
        found = tuple((starts[first], starts[end] - 1, kind) for kind, first, end in entities)
        return [Item((" ".join(example.words),), (), found)]

    def groups(self, examples: Sequence[Sentence]) -> Sequence[Hashable]:
        return [each.document for each in examples] if self.reads_documents else super().groups(examples)


READER = EntityReader
