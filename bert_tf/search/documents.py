"""Reads a corpus as it streams by: tables, BEIR's layout, or folders of texts."""

import glob
import os
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import chain, islice
from typing import Any, NamedTuple

from bert_tf.inference.inputs import with_nested_keys
from bert_tf.tasks.embedding.options import CorpusColumns
from data_prep.datasets.cells import text_of
from data_prep.datasets.fields import Selection, is_free_text, unused_columns
from data_prep.datasets.user_data import ColumnNames, find_columns, likely_columns, listed_columns
from data_prep.io import files
from data_prep.io.console import InputError, counted, listed, note, some, warn
from data_prep.io.delimited import column_key, positions
from data_prep.io.sources import Record, Source
from data_prep.io.tables import Table, stream_table
from data_prep.options import Data

ID_NAMES = ("id", "doc_id", "document_id", "corpus_id", "pid", "uid")
_TEXT_FILES = (".txt", ".text", ".md", ".markdown", ".rst")
_TABLE_FILE = re.compile(r".*\.(csv|tsv|jsonl?|parquet|xls[xm])(\.\w+)?", re.IGNORECASE)
_SAMPLED_ROWS = 200
_LONE_SURROGATE = re.compile("[\ud800-\udfff]")

Id = str | int


class Document(NamedTuple):
    """`id` is None where the corpus has none. `fields` are its other columns, and `place` names it in messages."""

    id: Id | None
    title: str
    text: str
    fields: Record
    place: str


def id_of(cell: Any, place: str) -> Id:
    """Two ids are the same if they are spelled the same, so 7 and "7" are."""
    cell = cell.item() if hasattr(cell, "item") else cell
    if isinstance(cell, int) or (isinstance(cell, float) and cell.is_integer()):
        return int(cell) if abs(cell) < 2**63 else str(int(cell))  # SQLite has no larger number.
    if isinstance(cell, list | dict) or not text_of(cell):
        raise InputError(f"{place}: the id must be one text or number, and is {cell!r}.")
    return whole_characters(text_of(cell))


def whole_characters(text: str) -> str:
    """JSON can spell half of a surrogate pair, which UTF-8 cannot."""
    return _LONE_SURROGATE.sub("\ufffd", text)


def _text(cell: Any) -> str:
    parts = cell if isinstance(cell, list) else [cell]
    return whole_characters("\n".join(str(part) if isinstance(part, str) else text_of(part) for part in parts))


def _text_columns(sample: Table, named: str | None, taken: Sequence[int | None]) -> list[str]:
    """The column that is called text, or else all that hold running text, such as a question and its answer."""
    if named:
        return [sample.columns[sample.require(name, "Check `text_column`.")] for name in listed_columns(sample, named)]
    if (at := sample.find(["text"])) is not None:
        return [sample.columns[at]]
    unused = unused_columns(sample, taken, Selection())
    if sample.columns == positions(len(sample.columns)):
        unused = {name: [text_of(cell) for _, cell in sample.column(at)] for at, name in enumerate(sample.columns)}
    free = [name for name, cells in unused.items() if is_free_text(cells)]
    others = [name for at, name in enumerate(sample.columns) if at not in taken]
    if free or len(others) == 1:
        return free or others
    return [find_columns(sample, ColumnNames(), labelled=False).text_column or ""]


def _find_columns(sample: Table, given: CorpusColumns, known: Record) -> Record:
    """The names of the `id`, the `title` and the `texts`. Those that the index is `known` to have come first."""

    def name_at(at: int | None) -> str | None:
        return None if at is None else sample.columns[at]

    id_at = sample.find([*filter(None, [known.get("id")]), *ID_NAMES])
    if given.id_column:
        id_at = sample.require(given.id_column, "Check `id_column`.")
    title_at, texts = sample.find(["title"]), known.get("texts", [])
    if given.text_column or not texts or not set(texts) <= set(sample.columns):
        texts = _text_columns(sample, given.text_column, [id_at, title_at])
    if id_at is None and sample.columns == positions(2) and texts == ["2"]:  # As in MS MARCO and TREC.
        id_at = 0
    return {"id": name_at(id_at), "title": None if name_at(title_at) in texts else name_at(title_at), "texts": texts}


def _plain_record(names: Sequence[str], cells: Sequence[Any]) -> Record:
    """An object becomes a column for each of its keys, such as metadata.year."""
    record = with_nested_keys(dict(zip(names, cells, strict=True)))
    return {name: cell for name, cell in record.items() if name and not isinstance(cell, dict)}


def _document(record: Record, columns: Record, place: str) -> Document:
    spellings = {column_key(name): name for name in record}

    def own(name: str | None) -> str | None:
        return name if name is None or name in record else spellings.get(column_key(name))

    texts, title, id_name = list(filter(None, map(own, columns["texts"]))), own(columns["title"]), own(columns["id"])
    if not (texts or title):
        raise InputError(f"{place}: the row has no {columns['texts'][0]}. It has: {some(list(record), 12)}.")
    return Document(
        id_of(record.get(id_name or ""), place) if columns["id"] else None,
        _text(record[title]).strip() if title else "",
        "\n\n".join(filter(None, (_text(record[name]) for name in texts))),
        {name: cell for name, cell in record.items() if name not in (*texts, id_name)},
        place,
    )


def beir_file(data: Data, name: str) -> Data:
    """That file of a folder in BEIR's layout. Anything else stays as it is."""
    if isinstance(data, str | os.PathLike) and files.is_file(os.path.join(data, "corpus.jsonl")):
        return os.path.join(data, name)
    return data


class Corpus:
    """It can be read many times. `columns` are those of its last table, once that has been read."""

    def __init__(self, data: Data, options: CorpusColumns, known: Record, index_folder: str | None = None) -> None:
        self.options, self.columns = options, known
        self._tables: list[Source] = []
        self._texts: dict[str, str] = {}  # The path of each id.
        data = beir_file(data, "corpus.jsonl")
        if isinstance(data, str | os.PathLike):
            self._find_files(os.path.expanduser(data), index_folder)
        else:
            self._tables = [Source.of(data, "corpus", options)]

    def _find_files(self, name: str, index_folder: str | None) -> None:
        paths = files.expand(name, "corpus")
        if index_folder:  # It may lie in the corpus's own folder.
            paths = [
                path for path in paths if not os.path.abspath(path).startswith(os.path.abspath(index_folder) + "/")
            ]
        texts = [path for path in paths if path.lower().endswith(_TEXT_FILES)]
        if files.is_file(name) and not name.lower().endswith((".md", ".markdown", ".rst")):
            tables, texts = paths, []
        else:
            tables = [] if texts else list(filter(_TABLE_FILE.fullmatch, paths))
        if others := Counter(os.path.splitext(path)[1] or "no ending" for path in set(paths) - {*texts, *tables}):
            kinds = f"{counted(others.total(), 'file')} ({some(sorted(others), 6)})"
            if not (texts or tables):
                raise InputError(f"{name} holds no texts or tables, only {kinds}. Convert them to .txt or .md.")
            warn(f"{name}: leaving out {kinds}. A folder's documents are its {listed(list(_TEXT_FILES))} files.")
        root = name if files.is_folder(name) else None
        while glob.has_magic(root or name) and "," not in name:
            root = os.path.dirname(root or name) or "."
        self._texts = {whole_characters(os.path.relpath(path, root) if root else path): path for path in texts}
        self._tables = [Source.of(path, "corpus", self.options) for path in tables]

    def _rows(self, source: Source) -> Iterator[Document]:
        names = [*likely_columns(ColumnNames(text_column=self.options.text_column)), "title", *ID_NAMES]
        source, rows, delimiter, _ = stream_table(source, names)
        if not (first := list(islice(rows, _SAMPLED_ROWS))):
            raise InputError(f"{source.name} holds no rows.")
        if repeated := [name for name, count in Counter(first[0].names).items() if name and count > 1]:
            raise InputError(f"{source.name} has several columns named {repeated[0]}. Rename all but one.")
        sample = Table.of(source, [(number, _plain_record(*row)) for number, *row in first])
        self.columns = columns = _find_columns(sample._replace(delimiter=delimiter), self.options, self.columns)
        for number, *row in chain(first, rows):
            yield _document(_plain_record(*row), columns, source.place(number))

    def announce(self) -> None:
        """Says which columns were read."""
        if self._tables:
            columns = self.columns
            searched = listed([repr(name) for name in (columns["title"], *columns["texts"]) if name])
            ids = f"with the ids of {columns['id']!r}" if columns["id"] else "and numbering the rows, which have no id"
            note(f"Indexing {searched}, {ids}.")

    def __iter__(self) -> Iterator[Document]:
        for name, path in self._texts.items():
            yield Document(name, "", "\n".join(Source.of(path, "corpus", self.options).lines()), {}, path)
        for source in self._tables:
            yield from self._rows(source)
