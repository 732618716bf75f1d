"""Reads queries and their relevance judgements, from BEIR's or TREC's qrels or from a table of pairs."""

import os
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from bert_tf.search.documents import ID_NAMES, beir_file, id_of
from bert_tf.search.finding import checked_query
from bert_tf.search.store import PASSAGE_BITS, Store, with_title
from bert_tf.search.words import opening_phrase
from bert_tf.tasks.embedding.options import EmbeddingOptions
from bert_tf.tasks.embedding.reader import PairReader
from bert_tf.tasks.options import Actions
from data_prep.datasets.cells import text_key, text_of, unpacked
from data_prep.datasets.fields import Selection, selected_rows, unused_columns
from data_prep.datasets.pairs import ANCHORS, POSITIVES, may_grade
from data_prep.io.console import InputError, counted, some, warn
from data_prep.io.delimited import positions
from data_prep.io.sources import Reading, Source
from data_prep.io.tables import Table, has_records, read_table
from data_prep.options import Data

_QUERY_IDS = ("query_id", "qid", "id")
_QUERY_TEXTS = ("text", *ANCHORS)
_DOCUMENT_IDS = (*ID_NAMES[1:], "doc_ids", "document", "doc")  # A bare id would more likely be the query's.
_GRADES = ("score", "relevance", "grade", "rel", "label")
_TREC_LINE = re.compile(r"\s*(\S+)\s+\S+\s+(\S+)\s+(-?\d+)\s*")
_CANDIDATES = 50

Grade = tuple[str, str, int]  # (query id, document id, relevance)


@dataclass
class Judgements:
    """Queries and their relevant documents. All ids are strings.

    `grades` has an entry for each query, and a grade over 0 marks a relevant document. If a table of pairs was read,
    `positives` has the text for each (query id, document id), and `negatives` has each query's wrong texts.
    """

    queries: dict[str, str] = field(default_factory=dict)
    grades: dict[str, dict[str, int]] = field(default_factory=dict)
    positives: dict[tuple[str, str], str] = field(default_factory=dict)
    negatives: dict[str, list[str]] = field(default_factory=dict)

    def only(self, ids: Iterable[str]) -> "Judgements":
        queries = {id: self.queries[id] for id in ids}
        return Judgements(queries, {id: self.grades[id] for id in queries}, self.positives, self.negatives)


def _is_dict_of(data: Any, kinds: Any) -> bool:
    return isinstance(data, Mapping) and all(isinstance(value, kinds) for value in data.values())


def _query(cell: Any, place: str) -> str:
    try:
        return checked_query(text_of(cell))
    except InputError as error:
        raise InputError(f"{place}: {error}") from None


def read_queries(data: Data, reading: Reading) -> dict[str, str]:
    """Returns the queries by their ids. If the table has no ids, a query's id is its row index."""
    if _is_dict_of(data, str):
        data = [{"id": id, "text": text} for id, text in data.items()]  # type: ignore[union-attr]
    table = read_table(Source.of(beir_file(data, "queries.jsonl"), "queries", reading), [*_QUERY_IDS, *_QUERY_TEXTS])
    id_at = table.find(_QUERY_IDS)
    text_at = table.find(_QUERY_TEXTS)
    if table.columns in (positions(1), positions(2)):
        id_at, text_at = (0, 1) if len(table.columns) == 2 else (None, 0)
    if text_at is None:
        raise InputError(f"{table.source.name} needs a column text or query. It has: {some(table.columns, 12)}.")
    queries: dict[str, str] = {}
    for row, (number, cells) in enumerate(table.rows):
        place = table.source.place(number)
        id = str(row if id_at is None else id_of(cells[id_at], place))
        text = _query(cells[text_at], place)
        if queries.setdefault(id, text) != text:
            raise InputError(f"{place}: the id {id!r} is repeated, with another query.")
    return queries


def _grade(cell: Any, place: str) -> int:
    if text_of(cell).lower() in ("true", "yes", "false", "no"):
        return int(text_of(cell).lower() in ("true", "yes"))
    if not re.fullmatch(r"-?\d{1,6}([.,]0*)?", text_of(cell)):
        raise InputError(f"{place}: a grade must be a whole number, and this is {text_of(cell)!r}.")
    return int(re.split("[.,]", text_of(cell))[0])


def _grade_column(table: Table, used: list[int | None]) -> int | None:
    """Finds the column of grades. Without one, every row marks its document as relevant to its query."""
    others = [name for name, cells in unused_columns(table, used, Selection()).items() if may_grade(name, cells)]
    return table.find([*_GRADES, *others])


def _grades_in(table: Table, queries: list[str], document_at: int, grade_at: int | None) -> list[Grade]:
    """Reads a table's judgements. `queries` has the query id of each row, and a row may list several documents."""
    grades = []
    for query, (number, cells) in zip(queries, table.rows, strict=True):
        place = table.source.place(number)
        cell = unpacked(cells[document_at])
        documents = cell if isinstance(cell, list) else [cell]
        grade = 1 if grade_at is None else _grade(cells[grade_at], place)
        grades += [(query, str(id_of(document, place)), grade) for document in documents]
    return grades


def _trec_grades(source: Source) -> list[Grade] | None:
    """Reads TREC's qrels. Returns None unless each line is a query, an unused field, a document and a grade."""
    if has_records(source):
        return None
    matches = [_TREC_LINE.fullmatch(line) for line in source.lines(quiet=True) if line.strip()]
    return [(m[1], m[2], int(m[3])) for m in matches if m] if matches and all(matches) else None


def _read_qrels(qrels: Any, reading: Reading) -> list[Grade]:
    # A dict's keys are query ids, unless one of them names the column of query ids.
    is_dict = _is_dict_of(qrels, Mapping | list | set | tuple)
    if is_dict and Table(Source("qrels"), list(map(str, qrels)), []).find(_QUERY_IDS) is None:
        qrels = [
            {"qid": query, "doc_id": id, "grade": grade}
            for query, judged in qrels.items()
            for id, grade in (judged if isinstance(judged, Mapping) else dict.fromkeys(judged, 1)).items()
        ]
    source = Source.of(qrels, "qrels", reading)
    if grades := _trec_grades(source):
        return grades
    table = read_table(source, [*_QUERY_IDS, *_DOCUMENT_IDS, *_GRADES])
    query_at = table.find([*_QUERY_IDS[:2], "query"])
    document_at = table.find([*_DOCUMENT_IDS, "id"])
    grade_at = _grade_column(table, [query_at, document_at])
    if table.columns in (positions(2), positions(3)):
        query_at, document_at = 0, 1
        grade_at = 2 if len(table.columns) == 3 else None
    if query_at is None or document_at is None:
        raise InputError(
            f"{source.name} needs the columns query-id, corpus-id and score, or TREC's query 0 document grade. "
            f"It has: {some(table.columns, 12)}."
        )
    queries = [str(id_of(cell, table.source.place(number))) for number, cell in table.column(query_at)]
    return _grades_in(table, queries, document_at, grade_at)


def _from_grades(queries: dict[str, str], grades: list[Grade]) -> Judgements:
    found = Judgements()
    for query, document, grade in grades:
        if query in queries:
            found.queries[query] = queries[query]
            if found.grades.setdefault(query, {}).setdefault(document, grade) != grade:
                raise InputError(f"The document {document!r} has two different grades for the query {query!r}.")
    unknown = [repr(id) for id in dict.fromkeys(query for query, _, _ in grades) if id not in queries]
    if not found.queries:
        raise InputError(f"The judgements are for other queries, such as {some(unknown)}. Check `qrels`.")
    if unknown:
        warn(f"Leaving out the judgements for {len(unknown):,} ids that are not among the queries: {some(unknown)}.")
    return found


def _documents_with(store: Store, text: str) -> list[str]:
    """Returns the ids of the documents that a positive `text` stands for.

    That is the document with this id, or else all that equal the text, or else the first that contains it.
    """
    if store.number_of(text) is not None:
        return [text]
    numbers = dict.fromkeys(passage >> PASSAGE_BITS for passage in store.matches(opening_phrase(text), _CANDIDATES))
    key = text_key(text)
    equal, containing = [], []
    for number in numbers:
        id, title = store.id_and_title(number)
        body = store.text(number)
        whole = text_key(with_title(title, body))
        if key in (whole, text_key(body)):
            equal.append(str(id))
        elif key in whole:
            containing.append(str(id))
    return equal or containing[:1]


def _from_pairs(source: Source, reading: Reading, store: Store) -> Judgements:
    found = Judgements()
    ids: dict[str, str] = {}
    pairs = PairReader(Actions(), EmbeddingOptions.of(reading)).read(source, "train").examples
    for query, positive, *negatives in pairs:
        id = ids.setdefault(text_key(query), str(len(ids)))
        found.queries.setdefault(id, _query(query, source.name))
        found.negatives.setdefault(id, []).extend(filter(None, negatives))
        for document in _documents_with(store, positive) or [positive]:
            found.grades.setdefault(id, {})[document] = 1
            if store.number_of(positive) is None:
                found.positives[id, document] = positive
    return found


def _from_table(source: Source, reading: Reading, store: Store) -> Judgements:
    """Reads a table in which each row has a query, and the text or the id of a document."""
    table = read_table(source, [*ANCHORS, *POSITIVES, *_DOCUMENT_IDS])
    if table.find(_DOCUMENT_IDS) is None and table.find(POSITIVES) is not None:
        return _from_pairs(source, reading, store)
    table = selected_rows(table, Selection.of(reading))
    query_at = table.find(ANCHORS)
    document_at = table.find(_DOCUMENT_IDS)
    if query_at is None or document_at is None:
        raise InputError(
            f"{source.name} does not say which documents answer its queries. Pass `qrels`, or give it the columns "
            f"query and doc_id, or query and positive. It has: {some(table.columns, 12)}."
        )
    texts = [_query(cell, table.source.place(number)) for number, cell in table.column(query_at)]
    ids = {key: str(number) for number, key in enumerate(dict.fromkeys(map(text_key, texts)))}
    queries = [ids[text_key(text)] for text in texts]
    grades = _grades_in(table, queries, document_at, _grade_column(table, [query_at, document_at]))
    return _from_grades(dict(zip(queries, texts, strict=True)), grades)


def read_judgements(queries: Data, qrels: Any, reading: Reading, store: Store, split: str) -> Judgements:
    """`split` picks the judgements of a folder in BEIR's layout."""
    if qrels is None and (path := beir_file(queries, f"qrels/{split}.tsv")) is not queries:
        qrels = os.fspath(path)  # type: ignore[arg-type]
    if qrels is not None:
        if reading.given("where"):
            raise InputError("`where` chooses rows of a table of pairs, and cannot be used with `qrels`.")
        return _from_grades(read_queries(queries, reading), _read_qrels(qrels, reading))
    if _is_dict_of(queries, str):
        raise InputError("`qrels` must say which documents answer these queries.")
    return _from_table(Source.of(queries, "queries", reading), reading, store)


def check_documents(judgements: Judgements, store: Store) -> None:
    """Checks that the index has the relevant documents. As in trec_eval, one that it lacks counts as missed."""
    relevant = dict.fromkeys(id for grades in judgements.grades.values() for id, grade in grades.items() if grade > 0)
    unknown = [repr(id[:40]) for id in relevant if store.number_of(id) is None]
    if not relevant:
        raise InputError("No judgement has a grade over 0, so no document answers any query.")
    if len(unknown) == len(relevant):
        examples = some([repr(id) for id in store.ids()[:3]])
        raise InputError(
            f"The corpus has none of the judged documents, such as {unknown[0]}. Its ids are like {examples}."
        )
    if unknown:
        warn(f"The corpus lacks {counted(len(unknown), 'judged document')}, which no search can find: {some(unknown)}.")
