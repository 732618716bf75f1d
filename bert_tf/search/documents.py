"""Streams the documents of a corpus from tables, BEIR's layout, or folders of text files."""

import os
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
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
from data_prep.io.text_files import without_lone_surrogates
from data_prep.options import Data

ID_NAMES = ("id", "doc_id", "document_id", "corpus_id", "pid", "uid", "sku")
_TITLE_NAMES = ("title", "headline", "heading", "subject", "name", "product_name", "product_title")
_TITLE_KEYS = list(map(column_key, _TITLE_NAMES))
_MARKUP_FILES = (".md", ".markdown", ".rst")
_TEXT_FILES = (".txt", ".text", *_MARKUP_FILES)
_TABLE_FILE = re.compile(r".*\.(csv|tsv|jsonl?|parquet|xls[xm])(\.\w+)?", re.IGNORECASE)
_SAMPLED_ROWS = 200

Id = str | int


class Document(NamedTuple):
    """`id` is None where the corpus has none. `fields` are its other columns, and `place` names it in messages."""

    id: Id | None
    title: str
    text: str
    fields: Record
    place: str

    @property
    def is_empty(self) -> bool:
        return not (self.title or self.text.strip())


def id_of(cell: Any, place: str) -> Id:
    """Returns a cell as an id. Ids are compared by their spelling, so 7 and "7" are the same id."""
    cell = cell.item() if hasattr(cell, "item") else cell
    if isinstance(cell, int) or (isinstance(cell, float) and cell.is_integer()):
        return int(cell) if abs(cell) < 2**63 else str(int(cell))  # SQLite's integers have 64 bits.
    if isinstance(cell, list | dict) or not text_of(cell):
        raise InputError(f"{place}: the id must be one text or number, and is {cell!r}.")
    return without_lone_surrogates(text_of(cell))


def title_column(names: Iterable[str]) -> str | None:
    by_key = {column_key(name): name for name in names}
    return next((by_key[key] for key in _TITLE_KEYS if key in by_key), None)


def _text(cell: Any) -> str:
    parts = cell if isinstance(cell, list) else [cell]
    return without_lone_surrogates("\n".join(str(part) if isinstance(part, str) else text_of(part) for part in parts))


def _text_columns(sample: Table, known: list[str], taken: Sequence[int | None]) -> list[str]:
    """Returns the column named text, or else all that hold free text, such as a question and its answer."""
    if (at := sample.find(["text"])) is not None:
        return [sample.columns[at]]
    unused = unused_columns(sample, taken, Selection())
    if sample.columns == positions(len(sample.columns)):
        unused = {name: [text_of(cell) for _, cell in sample.column(at)] for at, name in enumerate(sample.columns)}
    free = [name for name in sample.columns if name in known or is_free_text(unused.get(name, []))]
    others = [name for at, name in enumerate(sample.columns) if at not in taken]
    if free or len(others) == 1:
        return free or others
    return [find_columns(sample, ColumnNames(), labelled=False).text_column or ""]


def _find_columns(sample: Table, given: CorpusColumns, known: Record) -> Record:
    """Returns the `id` column, the `texts` columns, and under `named` the user's `text_column`.

    `known` is the same record from an earlier corpus of this index.
    """
    id_at = sample.find([*filter(None, [known.get("id")]), *ID_NAMES])
    if given.id_column:
        id_at = sample.require(given.id_column, "Check `id_column`.")
    named = given.text_column
    if not named and known.get("named") and set(known["texts"]) <= set(sample.columns):
        named = known["named"]
    if named:
        texts = [sample.columns[sample.require(name, "Check `text_column`.")] for name in listed_columns(sample, named)]
    else:
        texts = _text_columns(sample, known.get("texts", []), [id_at, sample.find(_TITLE_NAMES)])
    if id_at is None and sample.columns == positions(2) and texts == ["2"]:  # MS MARCO and TREC have this layout.
        id_at = 0
    return {"id": None if id_at is None else sample.columns[id_at], "texts": texts, "named": named}


def _plain_record(names: Sequence[str], cells: Sequence[Any]) -> Record:
    """Flattens a row: an object becomes a column for each of its keys, such as metadata.year."""
    record = with_nested_keys(dict(zip(names, cells, strict=True)))
    return {name: cell for name, cell in record.items() if name and not isinstance(cell, dict)}


def _document(record: Record, columns: Record, place: str) -> Document:
    spellings = {column_key(name): name for name in record}

    def as_spelled(name: str | None) -> str | None:
        return name if name is None or name in record else spellings.get(column_key(name))

    texts = list(filter(None, map(as_spelled, columns["texts"])))
    id_name = as_spelled(columns["id"])
    title = title_column(name for name in record if name not in (*texts, id_name))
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
    """Returns the path of `name` if `data` is a folder in BEIR's layout, and otherwise `data` itself."""
    if isinstance(data, str | os.PathLike) and files.is_file(os.path.join(data, "corpus.jsonl")):
        return os.path.join(data, name)
    return data


def _texts_or_tables(name: str, paths: list[str]) -> tuple[list[str], list[str]]:
    """Returns a folder's text files and its tables. Only one kind is indexed, so one list is empty.

    A few files of the other kind are left out with a warning.
    """
    texts = [path for path in paths if path.lower().endswith(_TEXT_FILES)]
    tables = list(filter(_TABLE_FILE.fullmatch, paths))
    content_texts = [path for path in texts if not os.path.basename(path).lower().startswith(("readme", "licen"))]
    if tables and content_texts and len(content_texts) < 2 * len(tables):
        raise InputError(f"{name} holds both texts and tables. Name one kind, as in {os.path.join(name, '*.csv')}.")
    texts, tables = ([], tables) if tables and not content_texts else (texts, [])
    others = Counter(os.path.splitext(path)[1] or "no ending" for path in set(paths) - {*texts, *tables})
    kinds = f"{counted(others.total(), 'file')} ({some(sorted(others), 6)})"
    if not (texts or tables):
        raise InputError(f"{name} holds no texts or tables, only {kinds}. Convert them to .txt or .md.")
    if others:
        warn(f"{name}: leaving out {kinds}, and indexing only its {'.txt, .md and .rst files' if texts else 'tables'}.")
    return texts, tables


def _absolute(path: str) -> str:
    return path.rstrip("/") if files.is_remote(path) else os.path.abspath(path)


def _folder_of(name: str, paths: list[str]) -> str:
    """Returns the folder that `name` starts from, where `name` is a path, a glob or a list with commas."""
    if "," in name and not files.is_folder(name):
        return os.path.commonpath([os.path.dirname(_absolute(path)) for path in paths])
    while not files.is_folder(name):
        name = os.path.dirname(name) or "."
    return _absolute(name)


class DocumentSource:
    """A corpus, as an iterable of documents that can be read many times.

    `layout` is what the index remembers of it: its columns, or its folder as `root`. `is_index_file` recognizes the
    index's own files, which may lie in the corpus's folder.
    """

    def __init__(
        self, data: Data, options: CorpusColumns, layout: Record, is_index_file: Callable[[str], bool] | None = None
    ) -> None:
        self.options = options
        self.layout = dict(layout)
        self._known = layout
        self._tables: list[Source] = []
        self._texts: dict[str, str] = {}  # id -> path
        self.id_prefix = ""  # Every id that this corpus could have starts with this.
        self._descriptions: dict[str, None] = {}
        data = beir_file(data, "corpus.jsonl")
        if isinstance(data, str | os.PathLike):
            name = os.path.expanduser(data)
            paths = [path for path in files.expand(name, "corpus") if not (is_index_file and is_index_file(path))]
            self._find_files(name, paths)
        else:
            self._tables = [Source.of(data, "corpus", options)]

    def _is_in_root(self, path: str) -> bool:
        return "root" in self.layout and _absolute(path).startswith(self.layout["root"].rstrip("/") + "/")

    def _find_files(self, name: str, paths: list[str]) -> None:
        """Sorts the paths into documents and tables.

        A .txt file that is named alone is a table of lines, unless it lies in the folder that was indexed.
        """
        may_be_document = name.lower().endswith(_TEXT_FILES if self._is_in_root(name) else _MARKUP_FILES)
        is_one_table = paths == [name] and not may_be_document
        texts, tables = ([], paths) if is_one_table else _texts_or_tables(name, paths)
        self._tables = [Source.of(path, "corpus", self.options) for path in tables]
        if not texts:
            return
        folder = _folder_of(name, texts)
        if not files.is_folder(self.layout.get("root", "")):  # This is the first folder, or the root has moved.
            self.layout["root"] = folder
        if folder != self.layout["root"]:
            start = self.layout["root"] if self._is_in_root(folder) else os.path.dirname(folder)
            self.id_prefix = os.path.relpath(folder, start) + "/"
        for path in texts:  # Another folder's ids start with its name, so that they replace none of the root's.
            root = self.layout["root"] if self._is_in_root(path) else os.path.dirname(folder)
            self._texts[without_lone_surrogates(os.path.relpath(_absolute(path), root))] = path

    def _rows(self, source: Source) -> Iterator[Document]:
        names = [*likely_columns(ColumnNames(text_column=self.options.text_column)), "title", *ID_NAMES]
        source, rows, delimiter, _ = stream_table(source, names)
        if not (first := list(islice(rows, _SAMPLED_ROWS))):
            raise InputError(f"{source.name} holds no rows.")
        if repeated := [name for name, count in Counter(first[0].names).items() if name and count > 1]:
            raise InputError(f"{source.name} has several columns named {repeated[0]}. Rename all but one.")
        sample = Table.of(source, [(number, _plain_record(*row)) for number, *row in first])
        columns = _find_columns(sample._replace(delimiter=delimiter), self.options, self._known)
        self.layout |= columns
        title = title_column(name for name in sample.columns if name not in (*columns["texts"], columns["id"]))
        searched = listed([repr(name) for name in (title, *columns["texts"]) if name])
        ids = (
            f"with the ids of {columns['id']!r}"
            if columns["id"]
            else "and numbering the rows, as no `id_column` is named"
        )
        self._descriptions[f"Indexing {searched}, {ids}."] = None
        for number, *row in chain(first, rows):
            yield _document(_plain_record(*row), columns, source.place(number))

    def announce(self) -> None:
        """Says which columns were read."""
        for description in self._descriptions:
            note(description)

    def __iter__(self) -> Iterator[Document]:
        for name, path in self._texts.items():
            yield Document(name, "", "\n".join(Source.of(path, "corpus", self.options).lines()), {}, path)
        for source in self._tables:
            yield from self._rows(source)
