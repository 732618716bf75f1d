"""Encodes single texts and text pairs as features, for classification, regression and multiple choice."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from data_prep.text.sequences import Features, fit_columns, fit_pair
from data_prep.text.tokenizer import Tokenizer
from data_prep.text.windows import window_starts

_EXAMPLES_PER_SLAB = 2048
Text = str | tuple[str, ...]  # One text, or one for each of several columns.


class Example(NamedTuple):
    """`label` is a class name, a number or several, or None. `id` is the row's own name, where it has one."""

    text: Text
    text_pair: str | None = None
    label: str | float | tuple[float, ...] | None = None
    id: str = ""

    @property
    def texts(self) -> tuple[str, ...]:
        firsts = (self.text,) if isinstance(self.text, str) else self.text
        return firsts if self.text_pair is None else (*firsts, self.text_pair)


class Choices(NamedTuple):
    context: str
    choices: tuple[str, ...]
    label: int | None = None


def head_size(room: int) -> int:
    """Returns how many leading tokens a text keeps when it is truncated to its head and its tail."""
    return room // 4


def window_stride(room: int) -> int:
    return room * 3 // 4


def _target(label: object, ids: dict[object, int]) -> object:
    return label if isinstance(label, tuple) else ids[label]


def prompted(prompt: str, text: Text) -> Text:
    return prompt + text if isinstance(text, str) else (prompt + text[0], *text[1:])


def _joined_columns(columns: tuple[str, ...], tokenizer: Tokenizer, length: int, counts: Counter[str]) -> list[int]:
    """Joins the columns' token ids with separators. A blank column gets one too, so that each keeps its place."""
    template = tokenizer.vocabulary.template
    pieces = list(map(tokenizer.encode, columns))
    sizes = list(map(len, pieces))
    room = template.room(length, 0) - (len(pieces) - 1)
    if sum(sizes) > room:
        counts["truncated"] += 1
        sizes = fit_columns(np.array([sizes]), room)[0].tolist()
    return [id for piece, size in zip(pieces, sizes, strict=True) for id in (*piece[:size], template.separator)][:-1]


def fitted_pairs(
    texts: Iterable[tuple[Text, str | None]],
    tokenizer: Tokenizer,
    length: int,
    counts: Counter[str],
    keeps_tail: bool = False,
    as_library: bool = False,
) -> list[tuple[list[int], list[int] | None]]:
    """Returns each pair's token ids, truncated to fit. It adds to `sequences` and `truncated` in `counts`.

    An empty second text counts as none, as in the original. With `as_library` it counts as a text, and truncation
    follows `tokenizers` too (see `fit_pair`).
    """
    template = tokenizer.vocabulary.template
    pairs = []
    for text, text_pair in texts:
        first = tokenizer.encode(text) if isinstance(text, str) else _joined_columns(text, tokenizer, length, counts)
        second = tokenizer.encode(text_pair or "")
        is_pair = text_pair is not None if as_library else bool(second)
        room = template.room(length, int(is_pair))
        counts["sequences"] += 1
        if len(first) + len(second) > room:
            counts["truncated"] += 1
            kept_first, kept_second = fit_pair(len(first), len(second), room, as_library=as_library)
            head = head_size(room) if keeps_tail else kept_first
            tail = kept_first - head
            first = first[:head] + first[len(first) - tail :]
            second = second[:kept_second]
        pairs.append((first, second if is_pair else None))
    return pairs


def encode_texts(
    texts: Iterable[tuple[Text, str | None]],
    tokenizer: Tokenizer,
    length: int,
    counts: Counter[str],
    keeps_tail: bool = False,
    as_library: bool = False,
) -> Features:
    pairs = fitted_pairs(texts, tokenizer, length, counts, keeps_tail, as_library)
    return tokenizer.vocabulary.template.lay_out(pairs, length)


def text_windows(ids: list[int], room: int) -> list[list[int]]:
    return [ids[start : start + room] for start in window_starts(len(ids), room, window_stride(room))]


def encode_windows(
    texts: list[list[int]], tokenizer: Tokenizer, length: int, windows: int, counts: Counter[str]
) -> Features:
    """Each row holds one text's windows end to end, padded with blank windows to the count of `windows`."""
    template = tokenizer.vocabulary.template
    room = template.room(length, 0)
    pieces = []
    places: list[int] = []
    for row, ids in enumerate(texts):
        needed = text_windows(ids, room)
        counts.update(sequences=1, truncated=len(needed) > windows)
        pieces += [(window, None) for window in needed[:windows]]
        places += range(row * windows, row * windows + len(needed[:windows]))
    features = {}
    for name, values in template.lay_out(pieces, length).items():
        grid = np.zeros((len(texts) * windows, length), values.dtype)
        grid[places] = values
        features[name] = grid.reshape(len(texts), -1)
    return features


def classification_features(
    examples: Sequence[Example],
    labels: Sequence[str],
    tokenizer: Tokenizer,
    length: int,
    counts: Counter[str],
    long_texts: str | None = None,
    max_windows: int = 1,
    as_library: bool = False,
) -> Iterator[Features]:
    """With no `labels`, `label_ids` holds the regression targets, as floats."""
    ids: dict[object, int] = {None: 0} | {label: index for index, label in enumerate(labels)}
    if long_texts == "windows":
        room = tokenizer.vocabulary.template.room(length, 0)
        longest = max(len(tokenizer.encode(example.texts[0])) for example in examples)
        max_windows = min(max_windows, len(window_starts(longest, room, window_stride(room))))
    for at in range(0, len(examples), _EXAMPLES_PER_SLAB):
        slab = examples[at : at + _EXAMPLES_PER_SLAB]
        if long_texts == "windows":
            features = encode_windows(
                [tokenizer.encode(example.texts[0]) for example in slab], tokenizer, length, max_windows, counts
            )
        else:
            features = encode_texts(
                (example[:2] for example in slab), tokenizer, length, counts, long_texts == "head_tail", as_library
            )
        targets = [_target(example.label, ids) if labels else float(example.label or 0) for example in slab]  # type: ignore[arg-type]
        yield features | {"label_ids": np.array(targets), "is_real_example": np.ones(len(slab), np.uint8)}


def choice_features(
    examples: Sequence[Choices], tokenizer: Tokenizer, length: int, counts: Counter[str]
) -> Iterator[Features]:
    """One record holds all of an example's choices, end to end."""
    for at in range(0, len(examples), _EXAMPLES_PER_SLAB):
        slab = examples[at : at + _EXAMPLES_PER_SLAB]
        texts = ((example.context, choice) for example in slab for choice in example.choices)
        features = {
            name: rows.reshape(len(slab), -1) for name, rows in encode_texts(texts, tokenizer, length, counts).items()
        }
        yield features | {"label_ids": np.array([example.label or 0 for example in slab])}
