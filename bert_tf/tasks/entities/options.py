"""The options for training a tagger of named entities."""

from bert_tf.model.config import FROZEN_FEATURES
from bert_tf.tasks.options import FineTuning
from data_prep.datasets.user_data import ColumnNames
from data_prep.options import count, like, switch, text


class EntityOptions(FineTuning):
    """Entities"""

    word_column: int | None = count(
        None, "The column of the words, counted from 1. Default: the first that does not number the words."
    )
    tag_column: int | None = count(None, "The column of the tags. Default: the one that holds tags.")
    text_column: str | None = like(
        ColumnNames.text_column, help="A table's column of texts or words. Default: one with an obvious name."
    )
    label_column: str | None = text(None, "A table's column of spans or tags. Default: one with an obvious name.")
    skip_labels: str | None = text(None, "Leaves out the spans of these types, separated by commas.")
    document_context: bool = switch(False, "Read each word with its document around it, not just its sentence.")
    frozen_features: str | None = text(
        None, "Freeze the encoder, and train a two-layer BiLSTM on these layers.", [*FROZEN_FEATURES]
    )
