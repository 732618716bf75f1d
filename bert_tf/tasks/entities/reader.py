"""Tagged words, from CoNLL's columns, from lists of words and tags, or from texts with spans."""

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
from data_prep.datasets.fields import Account, account_for
from data_prep.io.console import InputError, some, warn
from data_prep.io.delimited import HEADER_WITHIN
from data_prep.io.sources import Source
from data_prep.io.tables import WORKBOOKS, Table, is_json

_WORDS, _TAGS = ("words", "tokens"), ("tags", "ner_tags", "labels")


def is_table(source: Source, options: EntityOptions) -> bool:
    """Else it is in CoNLL's columns, which hold no lists."""
    if source.rows is not None or source.name.lower().endswith((".parquet", *WORKBOOKS)) or is_json(source.name):
        return True
    lines = list(islice(source.lines(quiet=True), HEADER_WITHIN))
    has_lists = any(re.search(r"""\[\s*([\[{]\s*["'\d]|["'].*["'].*\])""", line) and "," in line for line in lines)
    is_one_column = source.name.lower().endswith(".csv") and lines[:1] == ["text"]
    return has_lists or is_one_column or bool(options.text_column)


def _holds_words(table: Table, column: int | None) -> bool:
    """Prodigy has tokens too, as objects."""
    cell = None if column is None else unpacked(table.rows[0][1][column])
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
        options, learns, in_columns = (
            self.options,
            role == "train" and self.actions.do_train,
            not is_table(source, self.options),
        )
        account: Account | None
        if in_columns:
            if role != "predict" and options.given("where", "label_column"):
                raise InputError(f"{source.name} has CoNLL's columns, which `where` and `label_column` cannot name.")
            sentences, account = conll.read_conll(source, role != "predict", options.word_column, options.tag_column)
        else:
            table = self.table(source, role, ["text", *_WORDS], user_data.ColumnNames.of(options).named)
            source, (sentences, account) = table.source, self._of_table(table.with_class_names(), role, learns)
        sentences = conll.with_usual_spellings(sentences, self.labels)
        if learns:
            self.labels, self.cutting = conll.labels_of(sentences), self.cutting or conll.how_words_are_cut(sentences)
            if len(self.labels) < 2:
                raise InputError(f"{source.name} marks no entities: every tag is {conll.OUTSIDE}.")
            if self._reads_documents and not sentences[-1].document:
                warn(f"{source.name} has no -DOCSTART- lines, so all of it counts as one document.")
        elif role != "predict":
            conll.check_tags(sentences, self.labels, source, in_columns)
        places = Table(source, [], [(sentence.line, []) for sentence in sentences])
        return Split(role, sentences, table=places, account=account)

    def _of_table(self, table: Table, role: str, learns: bool) -> tuple[list[Sentence], Account | None]:
        options, labelled = self.options, role != "predict"
        words_at = table.find([options.text_column] if options.text_column else _WORDS)
        given = (
            [table.require(options.label_column, "Check `label_column`.")] if options.label_column and labelled else []
        )
        if words_at is not None and _holds_words(table, words_at):
            tags_at = (given[0] if given else table.find(_TAGS)) if labelled else None
            if labelled and tags_at is None:
                raise InputError(
                    f'{table.source.name} needs the lists "words" and "tags". It has: {some(table.columns, 12)}.'
                )
            used = [words_at, tags_at, table.find(["document"])]
            account = account_for(table, used, options) if labelled else None
            return conll.sentences_of_rows(table, words_at, tags_at, used[2]), account

        names = user_data.find_columns(table, user_data.ColumnNames(text_column=options.text_column), labelled=False)
        text_at = table.require(names.text_column or "text", "Check `text_column`.")
        if not labelled:
            texts = user_data.texts_of(table, user_data.ColumnNames(text_column=names.text_column), stripped=False)
            marked = [
                spans.Marked(number, each.text, None) for (number, _), each in zip(table.rows, texts, strict=True)
            ]
            return spans.tagged_words(table.source, marked, self._cuts_marks), None
        span_columns = given or spans.span_columns(table)
        account = account_for(table, [text_at, *span_columns], options)
        marked = spans.marked_texts(table, text_at, span_columns, options)
        if learns:  # Each text is read whole, line breaks and all.
            self.cutting = {
                "cuts_marks": spans.needs_marks_cut(marked),
                "cuts_unspaced": True,
                "document_context": None,
            }
        return spans.tagged_words(table.source, marked, self._cuts_marks), account

    @property
    def _own(self) -> EntitySettings:
        return self.model.spec.settings(EntitySettings) if self.model else EntitySettings()

    @property
    def _cuts_marks(self) -> bool:
        return self.cutting.get("cuts_marks", bool(self._own.cuts_marks))

    @property
    def _reads_documents(self) -> bool:
        return bool(self.options.given("document_context").get("document_context", self._own.document_context))

    def read_unlabelled(self, source: Source) -> list[Sentence]:
        """Numbered apart, so that no window holds both labelled words and these."""
        return [each._replace(document=-1 - each.document) for each in super().read_unlabelled(source)]

    def items(self, example: Sentence) -> Iterable[Item]:
        starts = [0, *accumulate(len(word) + 1 for word in example.words)]
        entities = conll.entities_of(example.tags or ())
        return [
            Item(
                (" ".join(example.words),),
                (),
                tuple((starts[first], starts[end] - 1, kind) for kind, first, end in entities),
            )
        ]

    def groups(self, examples: Sequence[Sentence]) -> Sequence[Hashable]:
        return [each.document for each in examples] if self._reads_documents else range(len(examples))


READER = EntityReader
