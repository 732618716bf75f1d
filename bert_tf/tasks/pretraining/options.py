"""The options for pre-training on records, and for masked-word training on a user's own texts."""

from bert_tf.tasks.options import Actions, FineTuning, Outputs
from bert_tf.training.options import Cadence, Hardware, Schedule
from bert_tf.weights.options import ModelChanges
from bert_tf.weights.stored import StoredModel
from data_prep.datasets.user_data import ColumnNames
from data_prep.options import Accepts, Path, PathLike, count, like, number, path, share, switch, text
from data_prep.pretraining.masking import Masking


class LateMasking(Masking):
    """Masking, for records written with `mask_at_training`"""

    max_predictions_per_seq: int = like(
        Masking.max_predictions_per_seq,
        default=None,
        help="The most tokens to predict in one sequence. Default: from the records.",
    )

    def masking_for(self, length: int) -> Masking:
        usual = int(length * self.masked_lm_prob) + 1
        return Masking.of(self, max_predictions_per_seq=self.max_predictions_per_seq or usual)


class MaskedWordOptions(LateMasking, FineTuning):
    """Masked words"""

    text_column: str | None = like(ColumnNames.text_column)


class PreTraining(Outputs, ModelChanges, Schedule, LateMasking, Cadence, Hardware):
    """Pre-training"""

    input_file: Path = path("Record files or globs, separated by commas.")
    eval_file: Path = path("Held-out records, evaluated during training too. Default for `do_eval`: `input_file`.")
    init_checkpoint: Accepts[PathLike | StoredModel] = like(Actions.init_checkpoint)
    do_train: bool = like(Actions.do_train)
    do_eval: bool = switch(False, "Evaluate, into eval_results.txt.")
    max_seq_length: int | None = count(None, "The records' length. Default: read from them.")
    num_train_epochs: float | None = number(
        None, "Passes over the records, in place of `num_train_steps`. A tenth is warm-up.", low=1e-9
    )
    next_sentence: bool | None = switch(
        None, "Train next-sentence prediction. Default: if the records have its labels."
    )
    causal: bool | None = switch(None, "Train a left-to-right model, which predicts each next token.")
    initialization: str = text(
        "paper", "How new weights start. With neighbours, a small run learns far sooner.", ["paper", "neighbours"]
    )
    long_input_file: Path = path("Longer records for the last steps, on the same schedule and optimizer state.")
    long_steps_fraction: float = share(0.1, "The share of the steps that use `long_input_file`.")
    long_batch_size: int | None = count(None, "The batch size for `long_input_file`. Default: `train_batch_size`.")
    eval_batch_size: int = like(FineTuning.eval_batch_size)
    max_eval_steps: int = count(100, "The most batches in one evaluation.")
    eval_steps: int | None = count(None, "Steps between evaluations of `eval_file`. Default: `save_checkpoints_steps`.")
