"""The options that all tasks share, for fine-tuning and for answering."""

import contextlib
import math
from collections.abc import Mapping, Sequence
from typing import ClassVar

from bert_tf.training.options import Cadence, Hardware, Updates
from bert_tf.weights.heads import HEADLESS, HEADS, public_name
from bert_tf.weights.options import SOURCES, ModelChanges, ModelDetails
from bert_tf.weights.stored import StoredModel
from data_prep.datasets.fields import Selection
from data_prep.io.console import InputError
from data_prep.io.sources import Reading
from data_prep.options import (
    Accepts,
    Data,
    Options,
    Path,
    PathLike,
    count,
    data,
    like,
    number,
    output,
    share,
    switch,
    text,
)

Labels = PathLike | Sequence[str] | Mapping[str, str]


class Outputs(Options):
    """Results"""

    output_dir: Path = output("The folder for checkpoints, the trained model and results.")
    export_dir: Path = output("Also export the model, as a new version in this folder, for TF Serving.")


class Actions(Options):
    """Data and actions"""

    init_checkpoint: Accepts[PathLike | StoredModel] = data(f"The weights to start from: {SOURCES}.")
    train_file: Accepts[Data] = data("The examples to train on.")
    eval_file: Accepts[Data] = data("The examples to score.")
    predict_file: Accepts[Data] = data("The examples to predict.")
    do_train: bool = switch(False, "Train, or resume.")
    do_eval: bool = switch(False, "Score the model, into eval_results.txt.")
    do_predict: bool = switch(False, "Write predictions.")


class Search(Options):
    """Picking the best"""

    keep_best: bool = switch(False, "Keep the epoch with the best evaluation, not the last.")
    best_metric: str | None = text(
        None, "The score whose highest value, or for an error the lowest, is best. Default: the task's first."
    )
    learning_rates: str | Sequence[float] | None = text(
        None, "Rates to search, separated by commas. The paper's: 2e-5,3e-5,4e-5,5e-5."
    )
    num_restarts: int = count(1, "Runs at each rate, each from another seed.")

    @property
    def rates(self) -> list[float]:
        with contextlib.suppress(ValueError):
            rates = list(dict.fromkeys(map(float, str(self.learning_rates).split(",")))) if self.learning_rates else []
            if all(0 < rate < math.inf for rate in rates):
                return rates
        raise InputError(f"`learning_rates` is {self.learning_rates}, but must be like 2e-5,3e-5.")

    @property
    def searches(self) -> bool:
        return bool(self.rates) or self.num_restarts > 1

    def check(self) -> None:
        super().check()
        _ = self.rates  # This raises if they cannot be parsed.


class Distillation(Options):
    """Learning from a larger model"""

    teacher: Accepts[PathLike | StoredModel] = data(
        "A model that was trained for this task. Its outputs become targets too."
    )
    unlabelled_file: Accepts[Data] = data("More examples, with no labels, on which only the teacher's outputs count.")

    def check(self) -> None:
        super().check()
        if self.unlabelled_file is not None and self.teacher is None:
            raise InputError("`unlabelled_file` needs a `teacher`.")


class PartialFineTuning(Options):
    """Training a part, to save time and memory"""

    lora_rank: int | None = count(
        None, "Trains only the head, and adapters of this rank. The `learning_rate` is then 1e-3 unless given."
    )
    freeze_layers: int | None = count(None, "Leaves the embeddings and this many lower layers as they are.", low=0)


class FineTuning(
    Outputs, Reading, Selection, ModelChanges, Updates, PartialFineTuning, Search, Distillation, Cadence, Hardware
):
    """Fine-tuning"""

    is_originals_script: ClassVar[bool] = False

    recipe: str = text(
        "auto",
        "auto chooses the rate, batch, epochs, lengths and pooling from your data and the model, wherever you give "
        "none. paper takes the defaults that are shown here, and is the default with `task_name`.",
        ["auto", "paper"],
    )
    max_seq_length: int = count(
        128, "Tokens in one sequence. A model that was trained for this task keeps its own.", low=8
    )
    num_train_epochs: float = number(3.0, "Passes over the training records.", low=1e-9)
    max_steps: int | None = count(None, "The most training steps. It shortens a run whose epochs would take more.")
    warmup_proportion: float = share(0.1, "The share of the steps over which the learning rate rises.")
    eval_fraction: float = share(
        0.1,
        "With no `eval_file`, the share of `train_file` that is scored and never trained on. Unless it is given, "
        "a small table's final model trains on every row.",
    )
    eval_batch_size: int = count(8, "Examples in one evaluation batch.")
    predict_batch_size: int = count(8, "Examples in one prediction batch.")
    bilstm_layers: int = count(0, "BiLSTM layers between the encoder and the head.", low=0)
    bilstm_size: int = count(768, "The width of the BiLSTM layers, both directions together.", low=2)

    @property
    def picks_best(self) -> bool:
        return self.keep_best or self.searches

    @property
    def cross_validates(self) -> bool:
        """Whether the user asks for cross-validation, whatever it costs."""
        return False

    def steps_for(self, records: int) -> int:
        steps = max(1, int(records / self.train_batch_size * self.num_train_epochs))
        return min(steps, self.max_steps or steps)


class OriginalsScript(FineTuning):
    """Fine-tuning"""

    is_originals_script = True

    recipe: str = like(FineTuning.recipe, default="paper")


class Serving(ModelDetails):
    """Answers (each follows the model unless given)"""

    task: str | None = text(None, f"One of {', '.join(map(public_name, HEADS))}. Any model can do {HEADLESS}.")
    labels: Accepts[Labels] = data("Classifies with no examples: by these names, or a dict or .json of descriptions.")
    text_pair: bool | None = switch(None, "The classifier reads text and text_pair.")
    prompt_name: str | None = text(None, "Which of a sentence-transformers model's prompts goes before each text.")
    max_seq_length: int | None = count(None, "Tokens in one sequence.", low=8)

    def check(self) -> None:
        super().check()
        if self.labels is not None and self.task not in (None, "classification"):
            raise InputError(f"`labels` makes a classifier, which `task={self.task}` contradicts. Leave one out.")
