"""Reads GLUE's and XNLI's folders, in whose files each column has a fixed index."""

import os
from collections.abc import Sequence
from typing import Any

from bert_tf.tasks.classification.reader import TableReader
from bert_tf.tasks.classification.targets import Classes, Number
from bert_tf.tasks.options import Actions, FineTuning
from bert_tf.tasks.reader import Split, Splits
from data_prep.datasets.glue import GLUE, Columns, DataSet, SplitFile, find_subfolder, read_split
from data_prep.datasets.user_data import ColumnNames, find_columns, open_table, texts_of
from data_prep.io import files
from data_prep.io.console import InputError, warn
from data_prep.io.sources import Source


def read_glue(
    data_dir: str, data_set: DataSet, actions: Actions, language: str = "", encoding: str | None = None
) -> Splits:
    """`data_dir` is the task's folder, or the folder above it."""
    folder = find_subfolder(data_dir, data_set) or data_dir.rstrip("/")

    def read(role: str, entries: tuple[SplitFile, ...], columns: Columns) -> list[Split]:
        splits = []
        for entry in entries:
            name = entry.path.format(language=language)
            path = os.path.join(folder, name)
            if name.startswith("../") and not files.is_file(path):  # A remote store does not resolve `..`.
                path = os.path.join(os.path.dirname(folder), name.removeprefix("../"))
            if entry.optional and not files.is_file(path):
                warn(f"Leaving out {path}, which does not exist.")
            else:
                examples = read_split(Source(path, encoding=encoding), entry.columns or columns, data_set, language)
                splits.append(Split(role, examples, entry.name))
        return splits

    return Splits(
        read("train", (data_set.train,), data_set.columns) if actions.do_train else [],
        read("eval", data_set.dev, data_set.columns) if actions.do_eval else [],
        read("predict", data_set.test, data_set.test_columns) if actions.do_predict else [],
    )


def tasks_under(data_dir: str) -> list[DataSet]:
    found = [data_set for data_set in GLUE if find_subfolder(data_dir, data_set)]
    if not found:
        raise InputError(f"`data_dir`: {data_dir} holds none of GLUE's task folders, such as MRPC or SST-2.")
    return found


class GlueReader(TableReader):
    """A reader for splits that `read_glue` has already read."""

    always_evaluates = False

    def __init__(self, data_set: DataSet, splits: Splits, actions: Actions, options: FineTuning) -> None:
        super().__init__(actions, options)
        self.splits = splits
        self.target = Classes(data_set.labels) if data_set.labels else Number()

    def read_splits(self) -> Splits:
        return self.splits

    def read_unlabelled(self, source: Source) -> Sequence[Any]:
        table = open_table(source, ColumnNames())
        self.columns = find_columns(table, ColumnNames(), labelled=False)
        if bool(self.columns.text_pair_column) != (self.splits.train[0].examples[0].text_pair is not None):
            raise InputError(f"{source.name} must have as many columns of text as the training data.")
        return texts_of(table, self.columns)
