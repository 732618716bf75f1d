"""Reads questions from SQuAD v1.1 and v2.0 files, and encodes them as windows of features."""

from bisect import bisect_left, bisect_right
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from itertools import count, groupby, islice
from typing import Any, NamedTuple

import numpy as np

from data_prep.datasets.cells import unpacked
from data_prep.datasets.fields import Selection, is_descriptive, warn_of_inner_keys
from data_prep.datasets.offsets import StatedSpan, character_offsets, find_unit
from data_prep.io.console import InputError, counted, note, some, warn
from data_prep.io.sources import Record, Source
from data_prep.io.tables import Table, read_table
from data_prep.text.sequences import Features
from data_prep.text.tokenizer import Tokenizer
from data_prep.text.windows import window_starts
from data_prep.text.wordpiece import Encoding

_FIRST_UNIQUE_ID = 1_000_000_000
_WINDOWS_PER_SLAB = 2048
_MAX_SHIFT = 5  # An answer is looked for within this many characters of its stated start.
_MAX_SKIPPED_SHARE = 0.01
# We add these fields to a nested file's rows, so that its paragraphs can be rebuilt.
_PARAGRAPH, _NO_QUESTION = "(paragraph)", "(no question)"
_FIELDS = {
    **{name: (name,) for name in ("context", "question", "id", "answers", "is_impossible", _PARAGRAPH, _NO_QUESTION)},
    "answer_text": ("answers.text", "answer_text", "answer"),
    "answer_start": ("answers.answer_start", "answer_start"),
}


class Question(NamedTuple):
    """`answers` is None where the file has none, and empty if there is no answer. `span` is in characters."""

    id: str
    text: str
    answers: tuple[str, ...] | None
    span: tuple[int, int] | None = None


class Paragraph(NamedTuple):
    context: str
    questions: list[Question]


class Windowing(NamedTuple):
    max_seq_length: int
    doc_stride: int
    max_query_length: int


class Windows(NamedTuple):
    """A question's windows. Each holds the query, then up to `room` context tokens from one of `starts`."""

    question: Question
    context: str
    encoding: Encoding
    ids: np.ndarray  # The context's token ids are converted once for all of its questions.
    query: list[int]
    offset: int  # The column of a window's first context token.
    room: int
    starts: range


def _text(value: Any) -> str:
    if not isinstance(value, str):
        raise TypeError(f"{value!r} stands where text is expected")
    return value


def question_rows(table: Table) -> Table:
    """Flattens SQuAD's nesting, or a list of its paragraphs, to a row for each question. Other tables stay."""
    if not {"data", "paragraphs", "qas"} & set(table.columns) or table.find(["question"]) is not None:
        return table
    entries = [record for _, record in table.records()]
    records: list[Record] = []
    index = 0
    try:
        for key in ("data", "paragraphs"):
            entries = [_without(outer, key) | inner for outer in entries for inner in outer.get(key, [outer])]
        for index, entry in enumerate(entries):
            shared = _without(_without(entry, "qas"), "id") | {"context": entry["context"], _PARAGRAPH: index}
            records += [shared | qa for qa in entry["qas"]] or [shared | {_NO_QUESTION: True}]
    except (KeyError, TypeError, AttributeError) as error:
        fault = f"{error} is missing" if isinstance(error, KeyError) else error
        raise InputError(f"{table.source.name} is not in SQuAD's format: in paragraph {index + 1}, {fault}.") from None
    return Table.of(replace(table.source, unit="question"), list(enumerate(records, 1)))


def _without(record: Record, key: str) -> Record:
    return {name: value for name, value in record.items() if name != key}


def question_columns(table: Table) -> dict[str, int]:
    if table.find([_NO_QUESTION]) is not None and table.find(["question"]) is None:
        raise InputError(f"{table.source.name} holds no questions.")
    for name in ("context", "question"):
        table.require(name, "It is not in SQuAD's format, and has no row for each question.")
    return {field: at for field, names in _FIELDS.items() if (at := table.find(names)) is not None}


def _answers(row: Record) -> list[Record] | None:
    """Reads a row's answers from a list of objects, or from separate texts and starts as Hugging Face stores them."""
    if str(row.get("is_impossible")).lower() in ("true", "1"):
        return []
    answers = row.get("answers")
    if isinstance(answers, str):
        answers = unpacked(answers or None)
    if answers is None and row.get("answer_text") is not None:
        texts = row["answer_text"]
        starts = unpacked(row.get("answer_start"))
        answers = {"text": unpacked(texts) if isinstance(starts, list) else texts, "answer_start": starts}
    if not isinstance(answers, dict):
        return answers
    texts, starts = answers["text"], answers.get("answer_start")
    if not isinstance(texts, list):
        return [{"text": str(texts), "answer_start": starts}] if texts != "" else []
    return [
        {"text": text, "answer_start": start} for text, start in zip(texts, starts or [None] * len(texts), strict=True)
    ]


def _answer_span(stated_span: StatedSpan, unit: str) -> tuple[tuple[int, int] | None, bool]:
    """Returns the answer's span in characters, or None, and whether it had to be moved.

    An answer that is not at its stated start moves by a few characters, or to its only occurrence in the context.
    Spaces around it do not count.
    """
    context = stated_span.text
    stated = stated_span.stated or ""
    start, _ = character_offsets(stated_span, unit)
    text = stated.strip()
    if not text:
        return None, False
    leading_spaces = len(stated) - len(stated.lstrip())
    for at in (start + leading_spaces, start):
        if at >= 0 and context.startswith(text, at):
            return (at, at + len(text)), False
    nearby = range(max(start - _MAX_SHIFT, 0), start + _MAX_SHIFT + 1)
    found = [at for at in nearby if context.startswith(text, at)]
    if not found and context.count(text) == 1:
        found = [context.index(text)]
    return ((found[0], found[0] + len(text)), True) if len(found) == 1 else (None, False)


def _questions(table: Table, for_training: bool, selection: Selection) -> list[Question | None]:
    """Returns each row's question, or None for a row that stands for a paragraph with no questions."""
    source = table.source
    columns = question_columns(table)
    questions: list[Question | None] = []
    stated_spans: dict[int, StatedSpan] = {}
    unknown: set[str] = set()
    positions = count()
    for number, cells in table.rows:
        row = {field: cells[at] for field, at in columns.items()}
        try:
            answers = _answers(row)
            context = _text(row["context"])
            if row.get(_NO_QUESTION):
                questions.append(None)
                continue
            if for_training and answers is None:
                raise KeyError("answers")
            if for_training and answers:
                start = int(float(answers[0]["answer_start"]))
                stated_spans[len(questions)] = StatedSpan(context, start, None, _text(answers[0]["text"]))
            unknown.update(key for answer in answers or () for key in answer if not is_descriptive(key))
            texts = None if answers is None else tuple(_text(answer["text"]) for answer in answers)
            position = next(positions)
            question_id = position if row.get("id") in (None, "") else row["id"]
            questions.append(Question(str(question_id), _text(row["question"]), texts))
        except (KeyError, TypeError, ValueError, AttributeError, OverflowError) as error:
            fault = f"{error} is missing" if isinstance(error, KeyError) else error
            raise InputError(f"{source.place(number)} is not in SQuAD's format: {fault}.") from None
    if for_training:
        warn_of_inner_keys(source.name, "answers", unknown - {"text", "answer_start", "answer_end"}, selection)
    unit = selection.offset_unit or find_unit(list(stated_spans.values()), source.name)
    moved = []
    for at, stated_span in stated_spans.items():
        span, was_moved = _answer_span(stated_span, unit)
        if question := questions[at]:
            questions[at] = question._replace(span=span)
            if was_moved:
                moved.append(question.id)
    if moved:
        some_answers = counted(len(moved), "answer")
        note(f"{source.name}: moved {some_answers} whose answer_start was off: {some(moved)}.")
    return questions


def paragraphs_of(
    table: Table, with_negatives: bool, for_training: bool, selection: Selection
) -> tuple[Table, list[Paragraph]]:
    """Groups the rows' questions into paragraphs. The returned table has the first row of each paragraph."""
    path = table.source.name
    columns = question_columns(table)
    found = _questions(table, for_training, selection)
    key_columns = [columns[name] for name in ("context", _PARAGRAPH) if name in columns]

    def paragraph_key(row_and_question: tuple[tuple[int, list[Any]], Question | None]) -> list[Any]:
        _, cells = row_and_question[0]
        return [cells[at] for at in key_columns]

    first_rows = []
    paragraphs = []
    for (context, *_), group in groupby(zip(table.rows, found, strict=True), paragraph_key):
        rows, own_questions = zip(*group, strict=True)
        first_rows.append(rows[0])
        paragraphs.append(Paragraph(context, list(filter(None, own_questions))))
    questions = list(filter(None, found))
    marked = "is_impossible" in columns and any(cell is True for _, cell in table.column(columns["is_impossible"]))
    if not (for_training or marked or any(question.answers for question in questions)):
        # Test files often have `"answers": []` throughout.
        paragraphs = [Paragraph(p.context, [q._replace(answers=None) for q in p.questions]) for p in paragraphs]
    elif not with_negatives and any(question.answers == () for question in questions):
        raise InputError(f"{path} has questions with no answer, as SQuAD v2.0 does. Add `version_2_with_negative`.")
    if for_training:
        paragraphs = _without_misplaced_answers(paragraphs, path)
    elif repeated := [id for id, times in Counter(question.id for question in questions).items() if times > 1]:
        raise InputError(f"{path} repeats question ids, which predictions are stored under: {some(repeated)}.")
    return table._replace(rows=first_rows), paragraphs


def read_squad(source: Source, with_negatives: bool, for_training: bool) -> list[Paragraph]:
    table = question_rows(read_table(source)).flattened()
    return paragraphs_of(table, with_negatives, for_training, Selection())[1]


def _without_misplaced_answers(paragraphs: list[Paragraph], path: str) -> list[Paragraph]:
    wrong = [q.id for paragraph in paragraphs for q in paragraph.questions if q.answers and not q.span]
    kept = [Paragraph(p.context, [q for q in p.questions if q.span or not q.answers]) for p in paragraphs]
    if not any(paragraph.questions for paragraph in kept):
        raise InputError(
            f"{path}: no answer_start points at its answer's text. It must count from 0. Check `offset_unit`."
        )
    skipped = counted(len(wrong), "question")
    if len(wrong) > _MAX_SKIPPED_SHARE * sum(len(paragraph.questions) for paragraph in paragraphs):
        raise InputError(
            f"{path}: in {skipped}, answer_start misses the answer's text, and the context does not hold that just "
            f"once: {some(wrong)}. Mend or remove them, or check `offset_unit`."
        )
    if wrong:
        warn(f"{path}: skipping {skipped} whose answer_start misses the answer's text: {some(wrong)}.")
    return kept


def windows_of(paragraphs: list[Paragraph], tokenizer: Tokenizer, windowing: Windowing) -> Iterator[Windows]:
    template = tokenizer.vocabulary.template
    for context, questions in paragraphs:
        encoding = tokenizer.encode_with_offsets(context)
        ids = np.array(encoding.ids, np.int32)
        for question in questions:
            query = tokenizer.encode(question.text)[: windowing.max_query_length]
            room = template.room(windowing.max_seq_length, 1) - len(query)
            starts = window_starts(len(encoding.ids), room, windowing.doc_stride)
            yield Windows(question, context, encoding, ids, query, template.second_start(len(query)), room, starts)


def _answer_positions(windows: Windows, start: int) -> tuple[int, int]:
    """Returns the answer's first and last position in the window at `start`, or [CLS]'s if it is not all inside."""
    if span := windows.question.span:
        first = bisect_right(windows.encoding.ends, span[0]) - start
        last = bisect_left(windows.encoding.starts, span[1]) - 1 - start
        if 0 <= first <= last < windows.room:
            return first + windows.offset, last + windows.offset
    return 0, 0


def squad_features(
    paragraphs: list[Paragraph], tokenizer: Tokenizer, windowing: Windowing, for_training: bool
) -> Iterator[Features]:
    """Yields the features in slabs, with one row for each window."""
    rows = ((windows, start) for windows in windows_of(paragraphs, tokenizer, windowing) for start in windows.starts)
    next_id = _FIRST_UNIQUE_ID
    while slab := list(islice(rows, _WINDOWS_PER_SLAB)):
        pairs = [(windows.query, windows.ids[start : start + windows.room]) for windows, start in slab]
        features = tokenizer.vocabulary.template.lay_out(pairs, windowing.max_seq_length)
        features["unique_ids"] = next_id + np.arange(len(slab))
        next_id += len(slab)
        if for_training:
            features["start_positions"], features["end_positions"] = np.array([_answer_positions(*r) for r in slab]).T
            features["is_impossible"] = np.array([not windows.question.answers for windows, _ in slab], np.uint8)
        yield features
