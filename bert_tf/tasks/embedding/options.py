"""The options for pooling sentence vectors, and for tuning them on a corpus."""

from typing import Any

from bert_tf.tasks.options import FineTuning
from bert_tf.weights.heads import POOLINGS
from data_prep.io.sources import Reading
from data_prep.options import Accepts, Data, Options, data, switch, text


class Pooling(Options):
    """Sentence vectors"""

    pooling: str | None = text(None, "How the tokens' states become one vector.", POOLINGS)
    normalize: bool | None = switch(None, "Scale the vectors to length 1.")


class CorpusColumns(Reading):
    """The corpus's columns"""

    text_column: str | None = text(
        None, "The text's column, or several, separated by commas. Default: text, or all columns of running text."
    )
    id_column: str | None = text(None, "A document's id. Default: a column such as id or _id, or else its row.")


class EmbeddingOptions(Pooling, CorpusColumns, FineTuning):
    """Tuning for a corpus"""

    corpus: Accepts[Data] = data(
        "The documents that will be searched. They give hard negatives, and score the model before and after."
    )
    qrels: Accepts[Any] = data("BEIR's or TREC's judgements. `train_file` then holds queries with their ids.")
