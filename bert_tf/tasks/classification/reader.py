"""Reads texts or pairs of texts, with their labels, from the user's own table."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import compress
from typing import Any

from bert_tf.tasks.classification.options import ClassificationOptions
from bert_tf.tasks.classification.settings import ClassifierSettings
from bert_tf.tasks.classification.targets import (
    Categorical,
    Classes,
    Number,
    SeveralLabels,
    SeveralNumbers,
    Target,
    target_of,
)
from bert_tf.tasks.reader import Item, Reader, Split, Splits
from bert_tf.weights.heads import ClassifierHead
from data_prep.datasets import table_labels, user_data
from data_prep.datasets.cells import class_key, text_key, usual_spellings
from data_prep.datasets.fields import annotated_rows, column_usage, is_free_text, unused_columns
from data_prep.datasets.texts import Example
from data_prep.datasets.user_data import ColumnNames
from data_prep.io.console import InputError, listed, note
from data_prep.io.sources import Source
from data_prep.io.tables import Table, read_table
from data_prep.options import comma_list
from data_prep.text.tokenizer_json import JsonVocab

_IDENTIFYING_CHARACTERS = 25  # A cell of this length is taken to identify its row.


def _has_several_labels(table: Table, columns: ColumnNames, options: ClassificationOptions) -> bool:
    if options.multi_label is not None or not table.source.lists_labels:
        return bool(options.multi_label)
    return any(labels is not None and len(labels) != 1 for labels in table_labels.stated_labels(table, columns))


def _infer_target(
    table: Table, columns: ColumnNames, options: ClassificationOptions, known: Sequence[str]
) -> tuple[Target, list[float] | None]:
    """Infers the kind of target from the training rows. `known` are the labels of the model that training starts from.

    For a single number, it also returns the parsed labels, so that they need not be parsed again.
    """
    kept = [*known, *comma_list(options.keep_labels)]
    if options.multi_label and options.regression:
        raise InputError("`multi_label` contradicts `regression`. Use one of the two.")
    if len(several := tuple(table_labels.label_columns(table, columns))) > 1:
        if not (options.multi_label or options.regression):
            raise InputError("`label_column` names several columns. Add `multi_label` for 0 and 1, or `regression`.")
        return (SeveralLabels(several) if options.multi_label else SeveralNumbers(several)), None
    if _has_several_labels(table, columns, options):
        cells = [cell for row in table_labels.listed_labels(table, columns, options.label_separator) for cell in row]
        if not cells:
            raise InputError(f"{table.source.name}: no row has a label. Check `label_column`.")
        lists = [
            cell for _, cell in table.column(table.require(columns.label_column or "label")) if isinstance(cell, list)
        ]
        if options.label_separator is None and not lists:
            table_labels.check_labels_are_parted(cells)
        table_labels.check_no_label_means_none(cells, kept, can_skip=False)
        return SeveralLabels(table_labels.classes_of(cells, table.source.name)), None
    if options.label_separator:
        raise InputError("`label_separator` needs `multi_label`.")
    cells = table_labels.label_cells(table, columns)
    if options.multi_label is None and options.regression is None:
        table_labels.check_labels_are_single(cells)
    knows_all = {class_key(cell.text) for cell in cells} <= set(map(class_key, known))
    may_be_numbers = options.regression is None and not knows_all
    if options.regression or (may_be_numbers and table_labels.are_quantities(cells, columns.label_column or "label")):
        numbers = table_labels.targets_of(cells)
        if len(cells) > 1 and len(set(numbers)) == 1:
            raise InputError(f"{table.source.name}: every row has the label {cells[0].text}. Check `label_column`.")
        return Number(), numbers
    table_labels.check_no_label_means_none(cells, kept)
    if table.delimiter:
        table_labels.check_no_second_header(cells, kept)
    return Classes(table_labels.classes_of(cells, table.source.name)), None


class TableReader(Reader):
    """The first file settles the `columns` and the `target` for all."""

    options: ClassificationOptions
    options_class = ClassificationOptions
    always_evaluates = True
    columns: ColumnNames
    joined_columns: list[str] | None = None  # The columns that are joined into the text, if there are several.
    target: Target = Number()

    def read_splits(self) -> Splits:
        actions, options = self.actions, self.options
        if not (actions.do_train or actions.do_eval or actions.do_predict):
            raise InputError(
                "Pass `do_train`, `do_eval` or `do_predict`. To only export a model, use `bert-tf export`."
            )
        if options.few_shot and not actions.do_train:
            raise InputError("`few_shot` is a way to train. Add `do_train`, or leave it out.")
        if options.skip_labels and options.multi_label:
            raise InputError("`skip_labels` is for rows with one label, not for `multi_label`.")
        if not actions.do_train:
            own = self.trained_spec("classification", "classifier")
            self.target = target_of(own.head_as(ClassifierHead), own.settings(ClassifierSettings))
        splits = super().read_splits()
        if options.tune_thresholds and not (isinstance(self.target, SeveralLabels) and (splits.evals or splits.folds)):
            raise InputError("`tune_thresholds` needs `multi_label`, and rows to evaluate.")
        return splits

    @property
    def fits_thresholds(self) -> bool:
        """With `tune_thresholds`, the thresholds are fitted on the evaluation's rows instead."""
        return isinstance(self.target, SeveralLabels) and not (self.as_original or self.options.tune_thresholds)

    def read(self, source: Source, role: str) -> Split:
        options = self.options
        raw_table = read_table(source, user_data.likely_columns(options))
        table = self.chosen(raw_table, role, [*options.named, *ColumnNames(**self._trained_columns).named])
        if not hasattr(self, "columns"):
            self._find_columns(table, labelled=role != "predict")
        if role == "predict":
            return Split(role, self._examples(table, [self.target.blank] * len(table.rows)), table=raw_table)
        if options.skip_labels:
            table = table_labels.without_labels(table, self.columns, comma_list(options.skip_labels))
        table = self._annotated(table)
        table = table.with_class_names() if self._takes_class_names else table
        numbers: list[float] | None = None
        if role == "train" and self.actions.do_train:
            known = self.model.spec.head.labels if self.model else ()
            self.target, numbers = _infer_target(table, self.columns, options, known)
            places = [table.require(name, "Check `text_column`.") for name in self._text_columns]
            texts = listed([repr(table.columns[at]) for at in places])
            note(f"Learning {self.columns.label_column!r}, {self.target}, from {texts}.")
        if self.admits_new_labels and not self._has_label_columns(table):
            self.target = self._with_new_labels(table)
        labels = numbers or self.target.labels_in(table, self.columns, options.label_separator)
        examples = self._examples(table, labels)
        names = self.target.names if self._has_label_columns(table) else table_labels.label_columns(table, self.columns)
        used = [table.find([name]) for name in (*self._text_columns, *names)]
        if role == "train" or not self.actions.do_train:
            self._check_no_other_column_is_meant(table, used)
        # Beside a gold label, as in MNLI, the individual annotators' labels add nothing.
        votes = [f"label{number}" for number in range(1, 10)] if self.columns.label_column == "gold_label" else []
        return Split(role, examples, table=table, usage=column_usage(table, used, options, used[-1], votes))

    def _with_new_labels(self, table: Table) -> Target:
        """Returns the target with the table's new labels added.

        Nothing is added if the table shares no label with the model, since a wrong column would then silently score 0.
        """
        target = self.target
        if isinstance(target, SeveralLabels):
            rows = table_labels.listed_labels(table, self.columns, self.options.label_separator)
            cells = [cell for row in rows for cell in row]
        elif isinstance(target, Classes):
            cells = table_labels.label_cells(table, self.columns)
        else:
            return target
        known = {class_key(spelling) for name in target.names for spelling in (name, name.removeprefix("LABEL_"))}
        new = [cell for cell in cells if class_key(cell.text) not in known]
        if len(new) in (0, len(cells)):
            return target
        table_labels.check_no_label_means_none(new, comma_list(self.options.keep_labels), isinstance(target, Classes))
        added = tuple(usual_spellings(cell.text for cell in new).values())
        if isinstance(target, SeveralLabels) and target.thresholds:
            target = replace(target, thresholds=[*target.thresholds, *[0.5] * len(added)])
        return replace(target, names=target.names + added)

    def _annotated(self, table: Table) -> Table:
        """Handles rows that may not have been annotated. With several labels, a row that has none may be one."""
        options = self.options
        if len(table_labels.label_columns(table, self.columns)) > 1 or self._has_label_columns(table):
            return table
        has_several = isinstance(self.target, SeveralLabels) or _has_several_labels(table, self.columns, options)
        if not (has_several or table.is_partly_judged):
            return table
        stated = table_labels.stated_labels(table, self.columns)
        if table.is_partly_judged and has_several and options.unannotated != "keep":
            raise InputError(
                f"{table.source.name}: some texts were not judged on every label. "
                "If the other labels do not apply to them, pass `unannotated=keep`."
            )
        if has_several:
            return annotated_rows(table, stated, "labels", options)
        if rejected := [number for (number, _), labels in zip(table.rows, stated, strict=True) if not labels]:
            note(f"{table.source.places(rejected)}: left out, as they say only which class the text is not.")
        return table._replace(rows=list(compress(table.rows, stated)))

    def _check_no_other_column_is_meant(self, table: Table, used: Sequence[int | None]) -> None:
        """Refuses an ambiguous text or label column, if the user named none and the model remembers none."""
        name = table.source.name
        options = self.options
        trained = self._trained_columns.values()
        unused = unused_columns(table, used, options)
        if not (options.label_column or self.columns.label_column in trained or self._has_label_columns(table)):
            user_data.check_one_label_column(table, self.columns.label_column or "label", unused)
        if options.text_column or self.columns.text_column in trained or self.columns.text_pair_column:
            return
        if other := next((column for column, texts in unused.items() if is_free_text(texts)), None):
            text = self.columns.text_column
            raise InputError(
                f"{name}: {text} and {other} both hold text. Pass `text_column={text},{other}` to read them as one, "
                f"`text_pair_column={other}` to compare them, or `text_column={text}` to read only that."
            )

    def read_unlabelled(self, source: Source) -> Sequence[Any]:
        table = user_data.open_table(source, self.columns)
        return self._examples(table, [self.target.blank] * len(table.rows))

    def items(self, example: Example) -> Iterable[Item]:
        return [Item(example.texts, self.target.shown(example.label))]

    def extra_keys(self, example: Example) -> Iterable[tuple[str, ...]]:
        """A row of joined columns is identified by its cells in any order, and by each cell that is long enough."""
        if not self.joined_columns:
            return []
        cells = sorted(map(text_key, example.texts))
        return [tuple(cells), *((cell,) for cell in cells if len(cell) >= _IDENTIFYING_CHARACTERS)]

    def stratum(self, example: Example) -> Any:
        return example.label

    @property
    def _text_columns(self) -> list[str]:
        return self.joined_columns or list(self.columns.given("text_column", "text_pair_column").values())

    @property
    def _takes_class_names(self) -> bool:
        """Whether class names replace class numbers. A model that learned the numbers is scored on the numbers."""
        if self.actions.do_train:
            return not self.options.regression
        numbered = all(name.removeprefix("LABEL_").isdigit() for name in self.target.names)
        return isinstance(self.target, Categorical) and not numbered

    @property
    def _strips_spaces(self) -> bool:
        """Spaces around a text are kept for a tokenizer that may read them, as `predict` keeps them."""
        return not (self.model and isinstance(self.model.spec.vocab, JsonVocab))

    @property
    def _trained_columns(self) -> dict[str, str]:
        if not self.model or (self.actions.do_train and self.as_original):
            return {}
        return self.model.spec.settings(ClassifierSettings).columns or {}

    def _has_label_columns(self, table: Table) -> bool:
        """Whether each of several labels or numbers has a column of its own."""
        has_several = isinstance(self.target, SeveralLabels | SeveralNumbers)
        return has_several and all(table.find([name]) is not None for name in self.target.names)

    def _find_columns(self, table: Table, labelled: bool) -> None:
        """A trained model looks first for the columns that it trained on."""
        trained = self._trained_columns
        present = {option: name for option, name in trained.items() if table.find([name]) is not None}
        trained_texts = self.model.spec.text.text_columns if self.model and not self.actions.do_train else None
        joined = trained.get("text_column", "")
        if self.actions.do_train and all(table.find([name]) is not None for name in joined.split(",")) and joined:
            present["text_column"] = joined
        if trained_texts:  # No other column can stand in for these, unless the user names it.
            present["text_column"] = ",".join(trained_texts)
        if self.options.given("text_column") or not present.keys() >= trained.keys() - {"label_column"}:
            present = {option: name for option, name in present.items() if option == "label_column"}
        names = ColumnNames(**present | self.options.given(*ColumnNames.declared()))
        self.columns = user_data.find_columns(table, names, labelled and not self._has_label_columns(table))
        is_pair = self.columns.text_pair_column is not None
        self._find_joined_columns(table, trained_texts or ["text"])
        if self.model and not self.actions.do_train and self.model.spec.text.text_pair not in (None, is_pair):
            trained_on = "single texts" if is_pair else "pairs of texts"
            raise InputError(
                f"{self.model.origin} was trained on {trained_on}. Check `text_column` and `text_pair_column`."
            )

    def _find_joined_columns(self, table: Table, trained: list[str]) -> None:
        names = user_data.listed_columns(table, self.columns.text_column or "text")
        if not self.actions.do_train and len(names) != len(trained):
            raise InputError(f"The model reads {', '.join(trained)}. Name as many columns in `text_column`.")
        if len(names) == 1:
            return
        self.joined_columns = [table.columns[table.require(name, "Check `text_column`.")] for name in names]
        if self.columns.text_pair_column:
            raise InputError("`text_column` names several columns. Add `text_pair_column` to those, or leave it out.")
        if len({*self.joined_columns, self.columns.label_column}) <= len(names):
            raise InputError("`text_column` names a column twice, or names the labels.")

    def _examples(self, table: Table, labels: Sequence[Any]) -> list[Example]:
        source = table.source
        if self.joined_columns:
            examples = user_data.joined_texts_of(table, self.joined_columns, self._strips_spaces)
        else:
            examples = user_data.texts_of(table, self.columns, self._strips_spaces)
        rows = zip(table.rows, examples, strict=True)
        if empty := [number for (number, _), each in rows if not "".join(each.texts).strip()]:
            note(f"{source.places(empty)}: the text is empty. Such rows are kept.")
        return [example._replace(label=label) for example, label in zip(examples, labels, strict=True)]


READER = TableReader
