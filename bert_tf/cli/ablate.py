"""`bert-tf ablate`"""

from bert_tf.cli import shared
from bert_tf.cli.flags import Flag, Flags, command, count, required
from bert_tf.training.options import Cadence, Schedule
from data_prep.console import InputError
from data_prep.datasets.glue import find_data_set

_GROUPS = {
    "Files": [
        required("input_file", "Pre-training records with next-sentence pairs: files or globs, separated by commas."),
        Flag("data_dir", None, "The GLUE folder."),
        Flag("task_names", "MNLI,QNLI,MRPC,SST-2", "Its tasks to score, separated by commas."),
        Flag("squad_train_file", None, "SQuAD v1.1 JSON to train on."),
        Flag("squad_eval_file", None, "SQuAD v1.1 JSON to score."),
        shared.OUTPUT_DIR,
    ],
    "Model": [
        required("bert_config_file", "A config file, or a preset such as tiny or base."),
        Flag("vocab_file", None, "A vocab.txt, or any model that has one. Default: the records' own."),
        shared.CASING,
        *shared.CONFIG_CHANGES,
    ],
    "Pre-training, for each of three models": [*shared.STEPS, *shared.TRAINING],
    "Fine-tuning": [
        count("num_restarts", 3, "Runs of each variant on each task, each from another seed."),
        Flag("finetuning_learning_rate", 3e-5, "The peak rate."),
        count("finetuning_batch_size", 32, "Examples in one update."),
        Flag("num_train_epochs", 3.0, "Passes over a task's training records.", low=1e-9),
        count("max_finetuning_steps", None, "Shortens the runs that those passes would make longer than this."),
        count("max_seq_length", None, "Tokens in one sequence. Default: 128, and 384 for SQuAD.", low=8),
        count("eval_batch_size", 32, "Examples in one evaluation batch."),
    ],
    "Hardware": shared.HARDWARE,
}


@command(_GROUPS)
def main(flags: Flags) -> None:
    """Pre-trains the variants of the paper's Table 5, fine-tunes each from several seeds, and compares them."""
    if bool(flags.squad_train_file) != bool(flags.squad_eval_file):
        raise InputError("Give both --squad_train_file and --squad_eval_file, or neither.")
    if not (flags.data_dir or flags.squad_train_file):
        raise InputError("There is no task to score. Add --data_dir, or --squad_train_file and --squad_eval_file.")
    names = flags.task_names.split(",") if flags.data_dir else []
    data_sets = dict.fromkeys(find_data_set(name.strip()) for name in names)
    with shared.start_run(flags) as run:
        from bert_tf.tasks import ablation
        from bert_tf.tasks.finetuning import FineTuning
        from bert_tf.tasks.pretraining import PreTraining
        from bert_tf.tasks.problem import Request

        squad_files = {"train_file": flags.squad_train_file, "predict_file": flags.squad_eval_file}
        request = Request(do_train=True, do_eval=True, text=flags.given("max_seq_length"), **squad_files)
        columns = [ablation.glue_column(flags.data_dir, data_set, request) for data_set in data_sets]
        columns += [ablation.squad_column(request)] if flags.squad_train_file else []
        cadence = flags.fill(Cadence)
        pretraining = PreTraining(
            flags.input_file, flags.fill(Schedule), cadence, do_train=True, train_batch_size=flags.train_batch_size
        )
        finetuning = flags.fill(
            FineTuning,
            schedule=flags.fill(
                Schedule, learning_rate=flags.finetuning_learning_rate, num_train_steps=0, num_warmup_steps=0
            ),
            cadence=cadence,
            do_train=True,
            train_batch_size=flags.finetuning_batch_size,
            max_steps=flags.max_finetuning_steps,
            eval_each_epoch=False,
            num_restarts=1,
        )
        seeds = range(flags.random_seed, flags.random_seed + flags.num_restarts)
        model = shared.model_choice(flags, None)
        ablation.ablate(run, ablation.Ablation(model, pretraining, finetuning, request, columns, seeds))
