"""`run_classifier.py`"""

from bert_tf import launch
from bert_tf.cli import finetuning
from bert_tf.cli.flags import command
from bert_tf.paper.options import GlueOptions
from bert_tf.tasks.classification.options import ClassificationOptions
from bert_tf.tasks.options import Actions
from data_prep.datasets.glue import find_data_set
from data_prep.io.console import InputError

_ONLY_FOR_TABLES = (
    "multi_label",
    "label_separator",
    "tune_thresholds",
    "class_weight",
    "skip_labels",
    "keep_labels",
    "where",
    "unannotated",
    "regression",
    "long_texts",
    "few_shot",
    "calibrate",
    "min_precision",
)


@command("output_dir")
def main(actions: Actions, glue: GlueOptions, options: ClassificationOptions) -> None:
    """Fine-tunes BERT to classify or score texts: GLUE, XNLI, or your own CSV, TSV or JSON Lines."""
    own_files = actions.given("train_file", "eval_file", "predict_file")
    if bool(glue.task_name) != bool(glue.data_dir) or bool(glue.task_name) == bool(own_files):
        raise InputError("Give --task_name with --data_dir, or your own --train_file, --eval_file or --predict_file.")
    if not glue.task_name:
        return finetuning.run("classification", actions, options)
    if table_only := options.given(*_ONLY_FOR_TABLES):
        raise InputError(f"--{next(iter(table_only))} is for your own table, not for --task_name.")
    finetuning.check_actions(actions, options)
    data_set = None if glue.task_name.lower() == "all" else find_data_set(glue.task_name)
    launch.start_tensorflow(options)
    from bert_tf.paper.glue import run_glue

    run_glue(glue.data_dir, data_set, glue.xnli_language, actions, options)
