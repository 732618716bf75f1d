"""Reads tagged words from CoNLL files and from tables, and encodes them as windows of features."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate, chain, islice, pairwise
from typing import Any, NamedTuple

import numpy as np

from data_prep.datasets.cells import class_key, text_of, unpacked, usual_spellings
from data_prep.datasets.fields import ColumnUsage
from data_prep.io.console import InputError, note, some, warn
from data_prep.io.sources import Source
from data_prep.io.tables import Table
from data_prep.text.sequences import Features
from data_prep.text.tokenizer import Tokenizer
from data_prep.text.windows import best_windows, window_starts
from data_prep.text.wordpiece import UNSPACED

OUTSIDE = "O"
UNJUDGED = "?-O"  # This tags a word that no annotator judged. It is in no entity, and stays out of the loss.
ABBREVIATIONS = ("Inc", "Corp", "Co", "Ltd", "Plc", "Bros", "Jr", "Sr", "St", "Mt", "Mr", "Mrs", "Dr")
_DOCUMENT_MARK = "-DOCSTART-"
_TAG = re.compile(r"[OBI]|[BIMESLU]-.+")
_UNKNOWN_LAYOUT = "This layout is unknown. If it is a table, name its `text_column` and its `label_column`."
_UNTYPED = "ENTITY"
_WINDOWS_PER_SLAB = 2048
_LONGEST_SENTENCE = 200


class Entity(NamedTuple):
    type: str
    first: int
    end: int


class Sentence(NamedTuple):
    """A sentence's words, with IOB2 `tags` whatever scheme its file used. Word `i` is on line `line + i`.

    The `nested` entities overlap a longer one. Tags cannot express them, but they count in the scores.
    """

    words: list[str]
    tags: list[str] | None
    line: int
    document: int
    nested: tuple[Entity, ...] = ()

    @property
    def hashed_fields(self) -> tuple:
        """The fields that `Split.digest` hashes. A stopped run resumes only if they stay exactly these."""
        return self.words, self.tags, self.line, self.document


def lacks_its_space(text: str, at: int) -> bool:
    """Whether the punctuation at `at` ends a word although no space follows, as in `Madrid,Lisbon` or `Rome.Then`."""
    if not 2 <= at < len(text) - 2:
        return False
    if text[at] == ".":
        return [unicodedata.category(text[at + step]) for step in (-2, -1, 1, 2)] == ["Ll", "Ll", "Lu", "Ll"]
    return text[at] in ",;:!?()" and text[at + 1].isalpha()


def split_tag(tag: str) -> tuple[str, str]:
    """Splits `B-PER` into (`B`, `PER`). A bare type gets the prefix `I`, and a bare `B` or `I` a default type."""
    if tag in ("B", "I"):
        return tag, _UNTYPED
    return (tag[0].replace("M", "I"), tag[2:]) if tag[1:2] == "-" else ("I", tag)


def is_outside(tag: str) -> bool:
    """Whether the tag is O, which some published taggers spell B-O and I-O."""
    return split_tag(tag)[1] == OUTSIDE


def entities_of(tags: Sequence[str]) -> list[Entity]:
    """Reads IOB1, IOB2 and BIOES alike: `I-` begins an entity unless one of its type is open."""
    entities: list[Entity] = []
    open_type = None
    for at, tag in enumerate(tags):
        if is_outside(tag):
            open_type = None
            continue
        prefix, kind = split_tag(tag)
        if kind == open_type and prefix in "IEL":
            entities[-1] = entities[-1]._replace(end=at + 1)
        else:
            entities.append(Entity(kind, at, at + 1))
        open_type = kind if prefix in "BI" else None
    return entities


def as_iob2(tags: Sequence[str]) -> list[str]:
    converted = [OUTSIDE] * len(tags)
    for kind, first, end in entities_of(tags):
        converted[first:end] = [f"B-{kind}"] + [f"I-{kind}"] * (end - first - 1)
    return converted


def sentences_of_rows(table: Table, words_at: int, tags_at: int | None, document_at: int | None) -> list[Sentence]:
    """Reads rows that have a list of words, a list of tags, and perhaps the name of a document.

    Each sentence's `line` is the index of its row.
    """
    source = table.source
    labelled = tags_at is not None
    sentences: list[Sentence] = []
    documents: dict[Any, int] = {}
    for index, (number, cells) in enumerate(table.rows):
        words = unpacked(cells[words_at])
        tags = None if tags_at is None else unpacked(cells[tags_at])
        if not isinstance(words, list) or (labelled and not (isinstance(tags, list) and len(tags) == len(words))):
            raise InputError(f"{source.place(number)}: expected a list of words, and a list with a tag for each.")
        if wrong := [tag for tag in tags or () if not _TAG.fullmatch(str(tag))]:
            raise InputError(f"{source.place(number)}: {wrong[0]!r} is not a tag such as O, B-PER or I-PER.")
        document = documents.setdefault(None if document_at is None else cells[document_at], len(documents))
        if words:
            sentences.append(Sentence(list(map(str, words)), tags and as_iob2(tags), index, document))
    return sentences


def with_a_row_for_each_sentence(table: Table, word_at: int, tag_at: int | None, sentence_at: int | None) -> Table:
    """Groups a table that has a word on each row into one that has a sentence on each row.

    A sentence ends where the name in the column `sentence_at` changes. Only its first row needs that name. Without
    names it ends at an empty row, and without those either, at its final punctuation.
    """
    is_named = sentence_at is not None and any(text_of(cell) for _, cell in table.column(sentence_at))
    filled = [number for number, cells in table.rows if text_of(cells[word_at])]
    has_gaps = any(later - earlier > 1 for earlier, later in pairwise(filled))
    rows: list[tuple[int, list[Any]]] = []
    words: list[str] = []
    tags: list[str] = []
    current_name: str | None = None
    previous_number: int | None = None
    for number, cells in table.rows:
        word, tag, name = ("" if at is None else text_of(cells[at]) for at in (word_at, tag_at, sentence_at))
        if not (word or tag):
            continue
        if not rows:
            starts_sentence = True
        elif is_named:
            starts_sentence = name not in ("", current_name)
        elif has_gaps:
            starts_sentence = number - 1 != previous_number
        else:
            starts_sentence = words[-1] in (".", "!", "?", "。")
        if starts_sentence:
            words, tags = [], []
            rows.append((number, [words, tags]))
        if tag_at is not None and not _TAG.fullmatch(tag):
            raise InputError(f"{table.source.place(number)}: {tag!r} is not a tag such as O, B-PER or I-PER.")
        if not word:
            raise InputError(f"{table.source.place(number)}: the word is missing. pandas reads None and NA as blank.")
        words.append(word)
        tags.append(tag)
        current_name = name or current_name
        previous_number = number
    return table._replace(columns=["words", "tags"], rows=rows)


def _cells(line: str) -> list[str]:
    """Splits a line into columns. Where tabs separate them, a word may hold a space."""
    if "\t" not in line.strip():
        return line.split()
    cells = [cell.strip(" ") for cell in line.rstrip().split("\t")]
    return cells[:1] + [cell for cell in cells[1:] if cell]


def _is_comment(line: str, cells: list[str]) -> bool:
    """Whether a line above a sentence is a comment. A line with the word # differs in that it has a tag."""
    if not re.match(r"#\s+\S", line):
        return False
    is_tagged_word = cells[0] == "#" and any(map(_TAG.fullmatch, cells[1:])) and "=" not in cells
    return not is_tagged_word


def _blocks(source: Source) -> Iterator[tuple[int, int, list[list[str]]]]:
    """Yields each sentence's first line number, its document's number, and its rows of cells."""
    rows: list[list[str]] = []
    document = 0
    for number, line in enumerate(chain(source.lines(), [""]), 1):
        cells = _cells(line)
        if cells and cells[0] != _DOCUMENT_MARK:
            if rows or not _is_comment(line, cells):
                rows.append(cells)
            continue
        if rows:
            yield number - len(rows), document, rows
        rows = []
        if cells:  # The line is a document mark.
            document += 1


def _tag_in(cell: str) -> str:
    """Returns the tag in a cell. CoNLL-U keeps it among other fields, as in `SpaceAfter=No|NER=B-PER`."""
    if "=" not in cell and cell != "_":
        return cell
    fields = (field.partition("=")[2] for field in cell.split("|"))
    return next((value for value in fields if len(value) > 1 and _TAG.fullmatch(value)), OUTSIDE)


def _word_column(blocks: list[list[list[str]]], labelled: bool) -> int:
    """Returns the index of the words' column: 1 if the first column only numbers each sentence's words, else 0."""
    min_cells = 3 if labelled else 2
    numbered = sum(
        all(len(row) >= min_cells for row in rows)
        and any([row[0] for row in rows] == list(map(str, range(first, first + len(rows)))) for first in (0, 1))
        for rows in blocks
    )
    return 1 if numbered > 0.5 * len(blocks) else 0


def _tag_column(rows: list[list[str]], word_column: int, name: str) -> int:
    """Returns the negative index of the one column that holds tags, or -1 if none seems to. Refuses several."""
    found = []
    for column in range(-1, word_column - min(map(len, rows)), -1):
        cells = Counter(row[column] for row in rows)
        tagged = sum(count for cell, count in cells.items() if _TAG.fullmatch(_tag_in(cell)))
        if tagged > 0.9 * len(rows) and (set(map(_tag_in, cells)) != {OUTSIDE} or rows[0][column] == OUTSIDE):
            found.append(column)
    # The chunk tags of CoNLL-2003 are not entities.
    found = [column for column in found if all(row[column] not in ("B-NP", "I-NP") for row in rows)] or [-1]
    numbers = [str(len(rows[0]) + column + 1) for column in found]
    if len(found) > 1:
        both = " and ".join(reversed(numbers))
        raise InputError(f"{name}: columns {both} hold tags. Name the one to learn with `tag_column`.")
    if found != [-1] or word_column:
        note(f"{name}: the word is column {word_column + 1}, and the tag column {numbers[0]}.")
    return found[0]


def read_conll(
    source: Source, labelled: bool, word_column: int | None = None, tag_column: int | None = None
) -> tuple[list[Sentence], ColumnUsage]:
    """Reads a file in which blank lines end sentences.

    `word_column` and `tag_column` count from 1. If they are not given, they are detected once for the whole file.
    """
    blocks = list(_blocks(source))
    if not blocks:
        raise InputError(f"{source.name} holds no words.")
    word_at = word_column - 1 if word_column else _word_column([rows for *_, rows in blocks], labelled)
    tag_at = tag_column - 1 if tag_column else -1
    if labelled and not tag_column:
        tag_at = _tag_column([row for *_, rows in blocks for row in rows], word_at, source.name)
    sentences: list[Sentence] = []
    for line, document, rows in blocks:
        for number, row in enumerate(rows, line):
            if len(row) <= word_at or not row[word_at]:
                raise InputError(f"{source.place(number)}: column {word_at + 1} holds no word.")
            if labelled and (len(row) <= max(tag_at, 1) or not _TAG.fullmatch(_tag_in(row[tag_at]))):
                remedy = "Mend it, or check `tag_column`." if sentences or tag_column else _UNKNOWN_LAYOUT
                raise InputError(
                    f"{source.place(number)}: expected a word and a tag such as O or B-PER, parted by spaces or tabs, "
                    f"and a blank line after each sentence. {remedy}"
                )
        tags = as_iob2([_tag_in(row[tag_at]) for row in rows]) if labelled else None
        sentences.append(Sentence([row[word_at] for row in rows], tags, line, document))
    pairs = [pair for sentence in sentences for pair in pairwise(sentence.words)]
    if len(pairs) > 5 and not word_column and sum(first == second for first, second in pairs) > len(pairs) / 2:
        raise InputError(
            f"{source.name}: column {word_at + 1} mostly repeats itself, as a sentence's number would. "
            "Name the `word_column`, and put a blank line after each sentence."
        )
    if len(sentences) == 1 and len(pairs) > _LONGEST_SENTENCE:
        warn(f"{source.name} has no blank lines, so all of its words count as one sentence.")
    _, _, first_rows = blocks[0]
    columns = [f"column {number}" for number in range(1, len(first_rows[0]) + 1)]
    used = [columns[word_at], columns[tag_at]] if labelled else []
    unused = [column for column in columns if column not in used]
    if labelled and unused:
        note(f"{source.name}: not using {some(unused, 30)}.")
    return sentences, ColumnUsage(used, unused)


def how_words_are_cut(sentences: Iterable[Sentence]) -> dict[str, bool | None]:
    """Infers how the data was split into words, as settings with which raw text is later split alike."""
    words = [word for sentence in sentences for word in sentence.words]
    unspaced = [len(word) == 1 for word in words if UNSPACED.search(word)]
    hyphenated = sum(bool(re.search(r"\w-\w", word)) for word in words)
    # Where a line break is a word, as in spaCy, lines are not sentences, and an entity may span several.
    settings: dict[str, bool | None] = {"document_context": None} if any("\n" in word for word in words) else {}
    return settings | {
        "cuts_marks": hyphenated < 0.05 * words.count("-"),
        "cuts_unspaced": sum(unspaced) > 0.9 * len(unspaced),
    }


def without_types(sentences: Iterable[Sentence], skipped: Sequence[str]) -> list[Sentence]:
    keys = set(map(class_key, skipped))

    def kept(tags: list[str]) -> list[str]:
        return [OUTSIDE if class_key(tag[2:]) in keys else tag for tag in tags]

    return [each._replace(tags=kept(each.tags)) if keys and each.tags else each for each in sentences]


def with_usual_spellings(sentences: list[Sentence], known: Sequence[str]) -> list[Sentence]:
    """Unifies the spellings of each type, such as PER and per, to that of the `known` tags or else the commonest."""
    tags = [tag for sentence in sentences for tag in sentence.tags or () if not is_outside(tag)]
    usual = usual_spellings(tag[2:] for tag in tags) | {class_key(tag[2:]): tag[2:] for tag in known}
    spelled = {tag: tag if tag in known else tag[:2] + usual[class_key(tag[2:])] for tag in set(tags)}
    if all(tag == usual_tag for tag, usual_tag in spelled.items()):
        return sentences

    def respelled(each: Sentence) -> Sentence:
        nested = tuple(entity._replace(type=usual.get(class_key(entity.type), entity.type)) for entity in each.nested)
        return each._replace(tags=each.tags and [spelled.get(tag, tag) for tag in each.tags], nested=nested)

    return list(map(respelled, sentences))


def labels_of(sentences: Iterable[Sentence]) -> tuple[str, ...]:
    kinds = sorted({tag[2:] for sentence in sentences for tag in sentence.tags or () if not is_outside(tag)})
    return (OUTSIDE, *(f"{prefix}-{kind}" for kind in kinds for prefix in "BI"))


def label_ids(labels: Sequence[str]) -> dict[str, int]:
    """A model that was trained on IOB1 may have no `B-` label for a type. Its `I-` label then stands in."""
    ids = {f"{label}-{_UNTYPED}" if label in ("B", "I") else label: index for index, label in enumerate(labels)}
    return {f"B-{label[2:]}": index for label, index in ids.items() if label.startswith("I-")} | ids


def check_tags(sentences: Iterable[Sentence], labels: Sequence[str], places: Table, one_word_a_line: bool) -> None:
    known = label_ids(labels)
    for sentence, (number, _) in zip(sentences, places.rows, strict=True):
        for at, tag in enumerate(sentence.tags or ()):
            if tag not in known and tag != UNJUDGED:
                place = places.source.place(number + at if one_word_a_line else number)
                raise InputError(f"{place}: the tag {tag} was not seen in training, which had: {', '.join(labels)}.")


def _passages(sentences: list[Sentence], document_context: bool) -> Iterator[list[Sentence]]:
    passage: list[Sentence] = []
    for sentence in sentences:
        if passage and not (document_context and sentence.document == passage[-1].document):
            yield passage
            passage = []
        passage.append(sentence)
    yield passage


def word_windows(pieces: list[list[int]], room: int) -> Iterator[tuple[list[int], np.ndarray, slice]]:
    """Splits the words' `pieces` into windows that overlap by half.

    Yields each window's tokens, the positions of the words that it tags, and the slice of those words.
    """
    tokens = list(chain.from_iterable(pieces))
    firsts = np.array([0, *accumulate(map(len, pieces))][:-1])
    starts = window_starts(len(tokens), room, room // 2)
    owners = best_windows(len(tokens), room, starts)[firsts]  # These never decrease, so the words stay in order.
    bounds = owners.searchsorted(np.arange(len(starts) + 1))
    for start, first, end in zip(starts, bounds, bounds[1:], strict=False):
        if first < end:
            yield tokens[start : start + room], 1 + firsts[first:end] - start, slice(first, end)


def _labelled_windows(
    passage: list[Sentence], ids: dict[str, int], tokenizer: Tokenizer, room: int
) -> Iterator[tuple[list[int], np.ndarray, np.ndarray]]:
    """Yields each window's tokens, and the positions and label ids of the words that it tags."""
    unknown = [tokenizer.vocabulary.unknown_id]
    pieces = [tokenizer.encode_word(word) or unknown for sentence in passage for word in sentence.words]
    tag_ids: list[int] = []
    for sentence in passage:
        tag_ids += [ids[tag] for tag in sentence.tags] if sentence.tags else [0] * len(sentence.words)
    labels = np.array(tag_ids)
    return ((tokens, positions, labels[words]) for tokens, positions, words in word_windows(pieces, room))


def conll_features(
    sentences: list[Sentence],
    labels: Sequence[str],
    tokenizer: Tokenizer,
    length: int,
    document_context: bool,
    for_training: bool = False,
) -> Iterator[Features]:
    """`label_mask` marks each word's first piece, exactly once, in the window that gives it the most context.

    For training, it leaves out the words that nobody judged.
    """
    ids = label_ids(labels) | {UNJUDGED: -1 if for_training else 0}
    template = tokenizer.vocabulary.template
    passages = _passages(sentences, document_context)
    windows = (
        window
        for passage in passages
        if any(s.words for s in passage)
        for window in _labelled_windows(passage, ids, tokenizer, template.room(length, 0))
    )
    while slab := list(islice(windows, _WINDOWS_PER_SLAB)):
        features = template.lay_out([(tokens, None) for tokens, _, _ in slab], length)
        targets, mask = np.zeros((2, len(slab), length), np.int32)
        for row, (_, positions, tags) in enumerate(slab):
            targets[row, positions] = np.maximum(tags, 0)
            mask[row, positions] = tags >= 0
        yield features | {"label_ids": targets, "label_mask": mask}
