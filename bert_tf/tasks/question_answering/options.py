"""The options for answering questions, and for training on SQuAD's layout."""

import math

from bert_tf.tasks.options import FineTuning, OriginalsScript
from data_prep.options import Options, count, like, number, switch


class Answering(Options):
    """Questions"""

    doc_stride: int = count(128, "Tokens between the starts of a context's windows.")
    max_query_length: int = count(64, "The most tokens that a question keeps.")
    max_answer_length: int = count(30, "The most tokens in an answer.")
    null_score_diff_threshold: float | None = number(
        None,
        "Give no answer where the no-answer score leads the best span's by more than this.",
        low=-math.inf,
    )


class SquadOptions(Answering, FineTuning):
    """Questions"""

    max_seq_length: int = like(FineTuning.max_seq_length, default=384)
    null_score_diff_threshold: float | None = like(Answering.null_score_diff_threshold, default=0.0)
    version_2_with_negative: bool | None = switch(
        None, "Some questions have no answer. Evaluation and prediction follow the model."
    )
    store_best_threshold: bool = switch(False, "Store the threshold that scores best on the evaluation with the model.")
    n_best_size: int = count(20, "Answers for each question in nbest_predictions.json.")
    verbose_logging: bool = switch(False, "Accepted as in the original. Every skipped question is reported anyway.")


class SquadScript(SquadOptions, OriginalsScript):
    pass
