"""The settings that a tagger of named entities stores with its model."""

from dataclasses import dataclass


@dataclass(frozen=True)
class EntitySettings:
    """How a tagger's training data was split into sentences and words, so that raw text is split the same way."""

    # True: sentences were read within their document. False: each was read alone. None: texts have no sentences.
    document_context: bool | None = None
    cuts_marks: bool | None = None  # Whether every punctuation mark was a word of its own.
    cuts_unspaced: bool | None = None  # Whether every character of a script without spaces was a word of its own.
