from bert_tf.tasks.options import FineTuning
from bert_tf.weights.heads import POOLINGS
from data_prep.options import Options, switch, text


class Pooling(Options):
    """Sentence vectors"""

    pooling: str | None = text(None, "How the tokens' states become one vector.", POOLINGS)
    normalize: bool | None = switch(None, "Scale them to length 1.")


class EmbeddingOptions(Pooling, FineTuning):
    """Sentence vectors"""
