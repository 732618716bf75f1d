"""`run_pretraining.py`"""

import dataclasses

from bert_tf.cli import shared
from bert_tf.cli.flags import Flag, Flags, command, count, required, share
from bert_tf.training.options import Cadence, Schedule

_MASKING = [
    dataclasses.replace(shared.MASKING[0], default=None, help=f"{shared.MASKING[0].help} Default: from the records."),
    *shared.MASKING[1:],
]
_GROUPS = {
    "Files": [
        required("input_file", "Record files or globs, separated by commas."),
        Flag(
            "eval_file", None, "Held-out records, evaluated during training too. Default for --do_eval: --input_file."
        ),
        shared.OUTPUT_DIR,
        count("max_seq_length", None, "The records' length. Default: read from them."),
    ],
    "Actions": [
        Flag("do_train", False, "Train, or resume."),
        Flag("do_eval", False, "Evaluate, into eval_results.txt."),
        shared.EXPORT_DIR,
    ],
    "Model": [
        *shared.MODEL,
        Flag("next_sentence", None, "Train next-sentence prediction. Default: if the records have its labels.", bool),
        Flag("causal", None, "Train a left-to-right model, which predicts each next token.", bool),
    ],
    "Training": [
        *shared.STEPS,
        *shared.TRAINING,
        Flag("long_input_file", None, "Longer records for the last steps, on the same schedule and optimizer state."),
        share("long_steps_fraction", 0.1, "The share of the steps that use them."),
        count("long_batch_size", None, "The batch size for those steps. Default: --train_batch_size."),
    ],
    "Evaluation": [
        count("eval_batch_size", 8, "Examples in one evaluation batch."),
        count("max_eval_steps", 100, "The most batches in one evaluation."),
        count("eval_steps", None, "Steps between evaluations of --eval_file. Default: --save_checkpoints_steps."),
    ],
    "Masking, for records written with --mask_at_training": _MASKING,
    "Hardware": shared.HARDWARE,
}


@command(_GROUPS)
def main(flags: Flags) -> None:
    """Pre-trains BERT on TFRecords, and leaves the model in OUTPUT_DIR/model."""
    shared.require_action(flags, "do_train", "do_eval", "export_dir")
    with shared.start_run(flags, flags.export_dir) as run:
        from bert_tf.tasks.pretraining import PreTraining, pretrain

        job = flags.fill(
            PreTraining,
            schedule=flags.fill(Schedule),
            cadence=flags.fill(Cadence, eval_steps=flags.eval_steps or flags.save_checkpoints_steps),
            will_export=bool(flags.export_dir),
            masking=flags.given(*shared.MASKING_NAMES),
        )
        model = pretrain(run, shared.model_choice(flags, flags.init_checkpoint), job)
        shared.export_if_asked(flags.export_dir, run, model)
