"""Tagged sentences, and the schemes that spell entities as a tag for each word."""

import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from data_prep.datasets.cells import class_key, usual_spellings
from data_prep.io.console import InputError
from data_prep.io.tables import Table

OUTSIDE = "O"
UNJUDGED = "?-O"  # This tags a word that no annotator judged. It is in no entity, and stays out of the loss.
TAG_PATTERN = re.compile(r"[OBI]|[BIMESLU]-.+")
_UNTYPED = "ENTITY"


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
