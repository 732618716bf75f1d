"""`run_squad.py`"""

import dataclasses
import math

from bert_tf.cli import finetuning, shared
from bert_tf.cli.flags import Flag, Flags, command, count
from bert_tf.weights.folder import stored_text_settings
from data_prep.console import note

WINDOWS = [
    count("doc_stride", 128, "Tokens between the starts of a context's windows."),
    count("max_query_length", 64, "The most tokens that a question keeps."),
    count("max_answer_length", 30, "The most tokens in an answer."),
]
THRESHOLD = Flag(
    "null_score_diff_threshold",
    0.0,
    "Give no answer where the no-answer score leads the best span's by more than this.",
    low=-math.inf,
)
_DATA = [
    Flag("train_file", None, "SQuAD JSON to train on."),
    Flag("predict_file", None, "SQuAD JSON to predict. If it has answers, it is also scored."),
    Flag("version_2_with_negative", None, "Some questions have no answer. A trained model remembers this.", bool),
    THRESHOLD,
    Flag("store_best_threshold", False, "Store the threshold that scores best on --predict_file with the model."),
    *WINDOWS,
    count("n_best_size", 20, "Answers for each question in nbest_predictions.json."),
    Flag("verbose_logging", False, "Accepted as in the original. Every skipped question is reported anyway."),
]


@command(finetuning.groups(_DATA, max_seq_length=384))
def main(flags: Flags) -> None:
    """Fine-tunes BERT to answer questions, on SQuAD v1.1 or v2.0 files."""
    with finetuning.start(flags) as (run, request, job):
        from bert_tf.tasks.finetuning import fine_tune
        from bert_tf.tasks.squad import Squad, SquadOptions

        source = finetuning.open_source(flags, run)
        # A finished run that is repeated keeps the threshold that was stored with it.
        if stored := stored_text_settings(run.model_folder).get(THRESHOLD.name):
            request = dataclasses.replace(request, text={THRESHOLD.name: stored} | request.text)
        result = fine_tune(run, Squad(source, request, flags.fill(SquadOptions)), source, job)
        model = result.model
        if flags.store_best_threshold and run.cluster.is_chief:
            threshold = result.scores["best_threshold"]
            text = dataclasses.replace(model.spec.text, null_score_diff_threshold=threshold)
            model = dataclasses.replace(model, spec=dataclasses.replace(model.spec, text=text))
            run.store(model)
            note(f"Stored the threshold {threshold:.4f} in {run.model_folder}. Exports and later predictions use it.")
        shared.export_if_asked(flags.export_dir, run, model)
