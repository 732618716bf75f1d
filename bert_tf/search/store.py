"""The documents of an index, with their passages, vectors and words, in one SQLite database.

It uses APSW, which bundles its own SQLite. If TensorFlow is imported first, Python's sqlite3 binds to TensorFlow's
SQLite, which has no full-text search.
"""

import hashlib
import json
import pathlib
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from bert_tf.lazy import apsw
from bert_tf.search.documents import Document, Id
from bert_tf.search.words import TOKENIZER, words_of
from data_prep.io.delimited import column_key
from data_prep.io.sources import Record

PASSAGE_BITS = 20  # A passage's number is (its document's number << PASSAGE_BITS) + its index in the document.
_VECTORS_AT_ONCE = 20_000
_SCHEMA = f"""
CREATE TABLE IF NOT EXISTS documents(number INTEGER PRIMARY KEY, key TEXT UNIQUE, id, title TEXT, digest BLOB);
CREATE TABLE IF NOT EXISTS fields(document INTEGER, name TEXT, value TEXT);
CREATE INDEX IF NOT EXISTS fields_by_document ON fields(document);
CREATE TABLE IF NOT EXISTS passages(number INTEGER PRIMARY KEY, start INTEGER, text TEXT);
CREATE TABLE IF NOT EXISTS vectors(number INTEGER PRIMARY KEY, vector BLOB);
CREATE VIRTUAL TABLE IF NOT EXISTS words USING fts5(text, tokenize="{TOKENIZER}");
"""


class Passage(NamedTuple):
    """A passage, with its document's id and title. `start` is its character offset in the document's text."""

    id: Id
    title: str
    start: int
    text: str


def digest_of(document: Document) -> bytes:
    """Hashes the title and the text, which decide a document's passages and their vectors."""
    return hashlib.blake2b(json.dumps([document.title, document.text]).encode(), digest_size=16).digest()


def with_title(title: str, text: str) -> str:
    return f"{title} {text}".strip()


def _encoded(fields: Record) -> list[tuple[str, str]]:
    """Encodes each name and value as JSON. NaN becomes null, and dates become text."""
    return [
        (json.dumps(name), json.dumps(None if cell != cell else cell, default=str)) for name, cell in fields.items()
    ]


def _passage_range(document: int) -> tuple[int, int]:
    """Returns the first and the last number that a passage of this document can have."""
    return document << PASSAGE_BITS, ((document + 1) << PASSAGE_BITS) - 1


class Store:
    """An index's database. It is not thread-safe. A read-only store stays the same when its file is replaced."""

    def __init__(self, path: str, is_read_only: bool = False) -> None:
        self.is_read_only = is_read_only
        uri = pathlib.Path(path).absolute().as_uri() if path else ""  # With no path, SQLite uses a temporary file.
        if path and is_read_only:
            uri += "?immutable=1"
        access = apsw.SQLITE_OPEN_READONLY if is_read_only else apsw.SQLITE_OPEN_READWRITE | apsw.SQLITE_OPEN_CREATE
        self.connection = apsw.Connection(uri, access | apsw.SQLITE_OPEN_URI)
        self.connection.execute("PRAGMA trusted_schema = off")
        if not is_read_only:
            self.connection.execute(_SCHEMA)

    def _column(self, sql: str, *values: Any) -> list[Any]:
        return [row[0] for row in self.connection.execute(sql, values)]

    def copy(self, path: str) -> "Store":
        other = Store(path)
        with other.connection.backup("main", self.connection, "main") as backup:
            backup.step()
        return other

    def write_file(self, path: str) -> None:
        """Writes a compact copy. Merging the FTS5 index and vacuuming leave no trace of a removed document."""
        if not self.is_read_only:
            self.connection.execute("INSERT INTO words(words) VALUES('optimize')")
        self.connection.execute("VACUUM INTO ?", [path])

    @property
    def document_count(self) -> int:
        return self._column("SELECT count(*) FROM documents")[0]

    @property
    def passage_count(self) -> int:
        return self._column("SELECT count(*) FROM passages")[0]

    def ids(self) -> list[Id]:
        return self._column("SELECT id FROM documents ORDER BY number")

    def number_of(self, id: Id) -> int | None:
        return next(iter(self._column("SELECT number FROM documents WHERE key = ?", str(id))), None)

    def ids_by_content(self) -> dict[tuple[Any, ...], list[Id]]:
        """Groups the documents' ids by their `content_key`."""
        found: dict[tuple[Any, ...], list[Id]] = {}
        for number, id, digest in self.connection.execute("SELECT number, id, digest FROM documents ORDER BY number"):
            found.setdefault((digest, *self._stored_fields(number)), []).append(id)
        return found

    @staticmethod
    def content_key(document: Document) -> tuple[Any, ...]:
        return digest_of(document), *_encoded(document.fields)

    def has_text_of(self, document: Document) -> bool:
        return self._column("SELECT digest FROM documents WHERE key = ?", str(document.id)) == [digest_of(document)]

    def put(self, document: Document) -> int:
        """Adds or replaces a document, and returns its number. Its passages stay unless its title or text changed."""
        execute = self.connection.execute
        number = self.number_of(str(document.id))
        if number is not None and not self.has_text_of(document):
            self._remove_passages(number)
        row = number, str(document.id), document.id, document.title, digest_of(document)
        execute("INSERT OR REPLACE INTO documents VALUES(?, ?, ?, ?, ?)", row)
        number = self.connection.last_insert_rowid()
        execute("DELETE FROM fields WHERE document = ?", [number])
        fields = [(number, *each) for each in _encoded(document.fields)]
        self.connection.executemany("INSERT INTO fields VALUES(?, ?, ?)", fields)
        return number

    def put_passages(self, document: int, title: str, texts: Sequence[str], vectors: Iterable[np.ndarray]) -> None:
        execute = self.connection.execute
        start = 0
        for number, (text, vector) in enumerate(zip(texts, vectors, strict=True), document << PASSAGE_BITS):
            execute("INSERT INTO passages VALUES(?, ?, ?)", (number, start, text))
            execute("INSERT INTO vectors VALUES(?, ?)", (number, vector.astype("<f4").tobytes()))
            execute("INSERT INTO words(rowid, text) VALUES(?, ?)", (number, words_of(with_title(title, text))))
            start += len(text)

    def _remove_passages(self, document: int) -> None:
        for table in ("passages", "vectors", "words"):
            self.connection.execute(f"DELETE FROM {table} WHERE rowid BETWEEN ? AND ?", _passage_range(document))

    def remove(self, document: int) -> None:
        self._remove_passages(document)
        self.connection.execute("DELETE FROM fields WHERE document = ?", [document])
        self.connection.execute("DELETE FROM documents WHERE number = ?", [document])

    def _stored_fields(self, document: int) -> list[tuple[str, str]]:
        sql = "SELECT name, value FROM fields WHERE document = ? ORDER BY rowid"
        return self.connection.execute(sql, [document]).fetchall()

    def fields(self, document: int) -> Record:
        return {json.loads(name): json.loads(value) for name, value in self._stored_fields(document)}

    def id_and_title(self, document: int) -> tuple[Id, str]:
        return self.connection.execute("SELECT id, title FROM documents WHERE number = ?", [document]).fetchone()

    def text(self, document: int) -> str:
        sql = "SELECT text FROM passages WHERE number BETWEEN ? AND ?"
        return "".join(self._column(sql, *_passage_range(document)))

    def passage(self, number: int) -> Passage:
        """Returns a passage without the white space around it."""
        start, text = self.connection.execute("SELECT start, text FROM passages WHERE number = ?", [number]).fetchone()
        return Passage(*self.id_and_title(number >> PASSAGE_BITS), start + len(text) - len(text.lstrip()), text.strip())

    def vectors(self) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yields blocks of the passages' numbers, [passages], and their vectors, [passages, size]."""
        after = -1
        sql = "SELECT number, vector FROM vectors WHERE number > ? ORDER BY number LIMIT ?"
        while rows := self.connection.execute(sql, (after, _VECTORS_AT_ONCE)).fetchall():
            numbers, blobs = zip(*rows, strict=True)
            yield np.array(numbers), np.frombuffer(b"".join(blobs), "<f4").reshape(len(rows), -1)
            after = numbers[-1]

    def field_names(self) -> list[str]:
        names = list(map(json.loads, self._column("SELECT DISTINCT name FROM fields ORDER BY name")))
        return names if "id" in map(column_key, names) else ["id", *names]

    def documents_by_value(self, name: str) -> list[tuple[Any, list[int]]]:
        """Returns each value of a field with its documents' numbers. Documents that lack the field come under None."""
        if name == "id" and not self._column("SELECT 1 FROM fields WHERE name = ? LIMIT 1", json.dumps(name)):
            return [(id, [number]) for id, number in self.connection.execute("SELECT id, number FROM documents")]
        sql = """SELECT value, json_group_array(number) FROM documents
            LEFT JOIN fields INDEXED BY fields_by_document ON document = number AND name = ? GROUP BY value"""
        rows = self.connection.execute(sql, [json.dumps(name)])
        return [(json.loads(value or "null"), json.loads(numbers)) for value, numbers in rows]

    def matches(self, query: str, count: int, documents: Collection[int] | None = None) -> dict[int, float]:
        """Maps the top passages for an FTS5 query to their BM25 scores, the best first, among the `documents`."""
        if documents is not None:
            self.connection.create_scalar_function("is_allowed", documents.__contains__, 1)
        only = "" if documents is None else f"AND is_allowed(rowid >> {PASSAGE_BITS})"
        sql = f"SELECT rowid, -bm25(words) AS score FROM words(?) WHERE true {only} ORDER BY score DESC, rowid LIMIT ?"
        return dict(self.connection.execute(sql, (query, count))) if query else {}
