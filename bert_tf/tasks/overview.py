"""What a run read, summed up for a person: for `bert-tf inspect`, for warnings, and for the report."""

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeVar

import numpy as np

from bert_tf.tasks.reader import Item, Reader, Split, Splits
from data_prep.datasets.cells import text_key
from data_prep.datasets.fields import ColumnUsage
from data_prep.io.console import some, warn
from data_prep.text.tokenizer import Tokenizer

_SAMPLES = 5
_ROWS_FOR_UNKNOWN_TOKENS = 300
_ROWS_FOR_LENGTHS = 2000
T = TypeVar("T")


class Placed(NamedTuple):
    place: str  # The item's location in its source, such as "line 4".
    item: Item


class Spread(NamedTuple):
    least: float
    median: float
    high: float  # The 95th percentile.
    most: float

    @classmethod
    def of(cls, values: Sequence[float]) -> "Spread":
        return cls(*np.percentile(values, [0, 50, 95, 100], method="nearest").tolist())


class Overview(NamedTuple):
    """Statistics of one labelled split. `lengths` are in `length_unit`, and `numbers` are the regression labels."""

    name: str
    source: str
    count: int  # type: ignore[assignment]
    usage: ColumnUsage | None
    samples: list[Placed]
    label_counts: list[tuple[str, int]]
    numbers: Spread | None
    lengths: Spread
    length_unit: str
    conflicts: list[list[Placed]]  # Each entry holds the copies of one text that have different labels.
    also_in_training: list[Placed]


def evenly(entries: Sequence[T], count: int) -> list[T]:
    """Returns up to `count` evenly spaced entries, in order."""
    return [entries[at] for at in sorted(set(np.linspace(0, len(entries) - 1, count).round().astype(int)))]


def place_of(split: Split, row: int, at: int = 0) -> str:
    """Names the location of item `at` of example `row`, such as "line 4"."""
    if not split.table:
        return f"example {row + 1}"
    unit = split.table.source.unit
    number, _ = split.table.rows[row]
    return f"{unit} {number + (at if unit == 'question' else 0)}"


def _placed(reader: Reader, split: Split) -> list[Placed]:
    return [
        Placed(place_of(split, row, at), item)
        for row, example in enumerate(split.examples)
        for at, item in enumerate(reader.items(example))
    ]


def _conflicts(entries: list[Placed]) -> list[list[Placed]]:
    by_text: dict[tuple[str, ...], dict[object, Placed]] = defaultdict(dict)
    for entry in entries:
        texts, labels, spans = entry.item
        marked = tuple((text_key(texts[-1][start:end]), label) for start, end, label in spans)
        by_text[entry.item.key].setdefault((labels, marked), entry)
    return [list(versions.values()) for versions in by_text.values() if len(versions) > 1]


def overviews(reader: Reader, splits: Splits, tokenize: Callable[[str], Sequence[int]] | None = None) -> list[Overview]:
    """Lengths are measured on a sample of the rows, in tokens if there is a way to `tokenize`, and else in words."""
    found = []
    trained_on: set[tuple[str, ...]] = set()
    for split in (*splits.train, *splits.evals):
        if not (entries := _placed(reader, split)):
            continue
        labels = [label for _, item in entries for label in (*item.labels, *(span[2] for span in item.spans))]
        numbers = [label for label in labels if not isinstance(label, str)]
        lengths = [
            sum(len((tokenize or str.split)(text)) for text in item.texts)
            for _, item in evenly(entries, _ROWS_FOR_LENGTHS)
        ]
        overview = Overview(
            name=split.name,
            source=split.table.source.name if split.table else split.name,
            count=len(entries),
            usage=split.usage,
            samples=evenly(entries, _SAMPLES),
            label_counts=Counter(label for label in labels if isinstance(label, str)).most_common(),
            numbers=Spread.of(numbers) if numbers else None,
            lengths=Spread.of(lengths),
            length_unit="tokens" if tokenize else "words",
            conflicts=_conflicts(entries),
            also_in_training=[entry for entry in entries if trained_on and entry.item.key in trained_on],
        )
        found.append(overview)
        if split.role == "train":
            trained_on = {item.key for _, item in entries}
    return found


def warn_of_repeats(overview: Overview) -> None:
    if conflicts := overview.conflicts:
        places = some([" and ".join(place for place, _ in versions[:2]) for versions in conflicts])
        count = "1 text has" if len(conflicts) == 1 else f"{len(conflicts):,} texts have"
        warn(f"{overview.source}: {count} different labels in different rows ({places}).")
    if shared := overview.also_in_training:
        warn(
            f"{overview.source}: {len(shared):,} of the {overview.count:,} examples to score are also trained on "
            f"({some(list(dict.fromkeys(place for place, _ in shared)))}), so the scores may be too high."
        )


def describe_unknown_tokens(reader: Reader, split: Split, tokenizer: Tokenizer) -> str | None:
    """Describes the text that becomes the unknown token. Returns None if there is too little of it to matter."""
    vocab = tokenizer.vocabulary
    unknown_id = vocab.ids.get(vocab.specials.unknown, -1)
    items = [item for example in evenly(split.examples, _ROWS_FOR_UNKNOWN_TOKENS) for item in reader.items(example)]
    texts = [" ".join(item.texts) for item in evenly(items, _ROWS_FOR_UNKNOWN_TOKENS)] if items else []
    words = Counter[str]()
    tokens = rows = 0
    for text in texts:
        encoding = tokenizer.encode_with_offsets(text)
        words.update(text[start:end] for id, start, end in zip(*encoding, strict=True) if id == unknown_id)
        tokens += len(encoding.ids)
        rows += unknown_id in encoding.ids
    if words.total() <= 0.01 * tokens or rows <= 0.1 * len(texts):
        return None
    examples = ", ".join(repr(word[:20]) for word, _ in words.most_common(3))
    share = f"{words.total() / tokens:.0%} of the tokens, in {rows / len(texts):.0%} of the rows"
    return f"the vocabulary lacks {share}, such as {examples}"
