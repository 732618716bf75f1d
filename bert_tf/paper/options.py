"""The options of GLUE runs and of the ablation."""

from bert_tf.tasks.options import FineTuning, Outputs
from bert_tf.tasks.pretraining.options import PreTraining
from bert_tf.training.options import Cadence, Hardware, Schedule
from bert_tf.weights.options import ModelChanges
from data_prep.datasets.glue import DATA_SETS
from data_prep.io.console import InputError
from data_prep.options import Options, Path, count, like, number, path, text


class GlueOptions(Options):
    """GLUE and XNLI"""

    task_name: str | None = text(
        None, f"{', '.join(each.name for each in DATA_SETS)}, or all for every GLUE task under `data_dir`."
    )
    data_dir: Path = path("The task's folder of TSV files, or the GLUE folder above it.")
    xnli_language: str = text("zh", "XNLI's language.")


class Ablation(ModelChanges, Schedule, Cadence, Hardware):
    """Data and fine-tuning"""

    input_file: Path = path("Pre-training records with next-sentence pairs: files or globs, separated by commas.")
    initialization: str = like(PreTraining.initialization)
    data_dir: Path = path("The GLUE folder.")
    task_names: str = text("MNLI,QNLI,MRPC,SST-2", "Its tasks to score, separated by commas.")
    squad_train_file: Path = path("SQuAD v1.1 JSON to train on.")
    squad_eval_file: Path = path("SQuAD v1.1 JSON to score.")
    output_dir: Path = like(Outputs.output_dir)
    num_restarts: int = count(3, "Runs of each variant on each task, each from another seed.")
    finetuning_learning_rate: float = number(3e-5, "The peak rate.")
    finetuning_batch_size: int = count(32, "Examples in one update.")
    num_train_epochs: float = like(FineTuning.num_train_epochs)
    max_finetuning_steps: int | None = like(FineTuning.max_steps)
    max_seq_length: int | None = count(None, "Tokens in one sequence. Default: 128, and 384 for SQuAD.", low=8)
    eval_batch_size: int = like(FineTuning.eval_batch_size, default=32)

    def check(self) -> None:
        super().check()
        if bool(self.squad_train_file) != bool(self.squad_eval_file):
            raise InputError("Give both `squad_train_file` and `squad_eval_file`, or neither.")

    @property
    def seeds(self) -> range:
        return range(self.random_seed, self.random_seed + self.num_restarts)
