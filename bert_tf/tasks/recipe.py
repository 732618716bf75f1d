"""Every default of fine-tuning that depends on the data or the model. docs/fine-tuning.md lists the rules."""

import math
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from bert_tf.model.names import part_of
from bert_tf.tasks.options import FineTuning
from bert_tf.weights.heads import HEADLESS, SentenceClassifierHead, SentenceHead
from bert_tf.weights.stored import StoredModel
from data_prep.io.console import counted

FOLDS = 5
SMALL_TABLE = 5000  # Up to this many rows, the held-out ones are worth a second training that includes them.
HEAD_ROWS = 5000  # The most rows that a head is first fitted on.
HEAD_C = 10.0  # scikit-learn's C, for vectors whose variances add up to 1.

_RATE = 0.18  # It is divided by width * sqrt(depth), which gives 1.9e-4 for MiniLM and 6.8e-5 for BERT-Base.
_ROWS_AT_FULL_RATE = 2500
# These families' authors fine-tune at lower rates.
_FAMILY_RATES = {"deberta-v2": 0.5, "roberta": 0.6, "xlm-roberta": 0.6}
_BASE_WIDTH = 768
_ADAPTER_RATE = 1e-3  # Adapters start at zero, and need larger steps.
_MAX_SEQUENCE_TOKENS = 1024
_MAX_BATCH_TOKENS = 8192
_READING_LENGTH = 512
_REFERENCE_RATE = 1.7e11  # The matmul operations a second of the two-core machine on which the costs were measured.
_START_SECONDS = 10.0  # The time to load a model and trace its step.


class Workload(NamedTuple):
    """Describes the training data. `lengths` are in tokens, and come from a sample of the rows."""

    task: str
    rows: int
    lengths: np.ndarray
    is_single_text: bool = False  # Whether one vector of one text, or of joined columns, decides the answer.
    can_keep_tail: bool = False  # Whether `long_texts=head_tail` is possible.
    has_trained_head: bool = False  # Whether the source's head knows these labels already.
    longest_answer: int = 0  # In tokens, for question answering.
    can_cross_validate: bool = True


@dataclass(frozen=True)
class Recipe:
    """The choices for one run. The defaults are the paper's. A run stores its recipe, and resumes with that one."""

    options: dict[str, Any] = field(default_factory=dict)  # Values for options that the user left out.
    fits_head: bool = False  # Whether the head reads a sentence vector, and starts as a linear model on frozen ones.
    head_factor: float = 1.0  # The head's learning rate divided by the encoder's.
    rarity: float = 0.0  # A class with n rows weighs n ** -rarity.
    outside_weight: float = 1.0  # The loss weight of a word that is in no entity.
    reading_length: int = 0  # The tokens that a trained classifier reads, which may exceed its training length.
    calibrates: bool = False
    folds: int = 0  # How many of the `FOLDS` are held out, each from a training of its own.

    def rate_factor(self, weight_name: str) -> float:
        return 1.0 if part_of(weight_name) in ("encoder", "pooler", "projections") else self.head_factor


def name_weight(labels: int) -> float:
    """Returns how many examples a label's name counts as. A name such as "negative" can say more than many rows."""
    return max(1.0, 32 / labels)


def _rounded_up(count: float, multiple: int) -> int:
    return math.ceil(count / multiple) * multiple


def _trained_length(work: Workload, source: StoredModel) -> int | None:
    """Returns the source's `max_seq_length`, if it was trained for this task and its length is known."""
    is_known = source.spec.head.task == work.task and source.length_is_known
    return source.spec.text.max_seq_length if is_known else None


def _length_and_options(work: Workload, source: StoredModel, options: FineTuning) -> tuple[int, dict[str, Any]]:
    """Returns the training length in tokens, and the values for the options that concern lengths.

    Padding costs nothing, so the length covers nearly every text, and is never chosen below the usual one.
    """
    own = source.spec
    kept = own.task_settings if own.head.task == work.task else {}
    usual = _trained_length(work, source) or options.max_seq_length
    needed = np.quantile(work.lengths, 0.99) + 3
    chosen: dict[str, Any] = {}
    if work.longest_answer:  # Windows read a long passage whole, and must be wide enough to hold any answer.
        chosen["max_answer_length"] = max(work.longest_answer, kept.get("max_answer_length") or 30)
        needed = work.longest_answer + 128 + 64  # The 128 tokens are for the stride, and the 64 for the question.
    longest = min(own.config.max_length, _MAX_SEQUENCE_TOKENS)
    if min(needed, longest) > usual and kept.get("long_texts") != "windows":
        chosen["max_seq_length"] = min(_rounded_up(needed, 64), longest)
    length = min((chosen | options.given("max_seq_length")).get("max_seq_length", usual), own.config.max_length)
    if work.can_keep_tail and np.mean(work.lengths + 2 > length) > 0.1 and not kept.get("long_texts"):
        chosen["long_texts"] = "head_tail"
    return length, chosen


def usual_rate(work: Workload, source: StoredModel) -> float:
    """Returns the learning rate that suits the model and the data.

    Adam moves every weight alike, so a wider or deeper model's output moves further at the same rate.
    """
    spec, config = source.spec, source.spec.config
    rate = _RATE / (config.hidden_size * math.sqrt(config.num_hidden_layers)) * _FAMILY_RATES.get(spec.family, 1.0)
    # A narrow DeBERTa's frozen vectors are a poor start, which it barely leaves at the rate that suits the base size.
    if spec.family == "deberta-v2" and work.is_single_text and not work.has_trained_head:
        rate *= max(_BASE_WIDTH / config.hidden_size, 1) ** 3
    rate *= float(np.clip(math.sqrt(_ROWS_AT_FULL_RATE / work.rows), 0.5, 1))  # More updates need smaller ones.
    if work.task == HEADLESS and isinstance(spec.head, SentenceHead) and spec.text.max_seq_length:
        rate /= 4  # A sentence encoder has learned this very task from far more pairs.
    return float(f"{min(rate, 1e-3):.2g}")


def _batch_and_epochs(work: Workload, tokens: float) -> tuple[int, float]:
    """A small table gets smaller batches and more passes, so that it makes enough updates."""
    if work.task == HEADLESS:  # The other rows of a batch are the negatives.
        return min(32, work.rows), 3.0
    # A head that starts from random weights needs twice the updates of a fitted or a trained one.
    updates = 200 if work.is_single_text or work.has_trained_head else 400
    most_epochs = 8 if work.is_single_text else 40
    if work.has_trained_head:
        most_epochs = 5
    small_batch_tokens = 1024 if work.is_single_text else 512  # This limit holds for epochs of under 150 steps.
    batch = 32 if work.rows > SMALL_TABLE else min(16, work.rows)
    while batch > 4 and batch * tokens > (small_batch_tokens if work.rows < 150 * batch else _MAX_BATCH_TOKENS):
        batch //= 2
    fewest_epochs = np.clip(1000 / tokens, 2, 3)  # A long text has more to teach in each pass.
    return batch, round(float(np.clip(updates * batch / work.rows, fewest_epochs, most_epochs)), 1)


def training_seconds(work: Workload, source: StoredModel, options: FineTuning) -> float:
    """Estimates the time of one training on the reference machine, without loading and tracing."""
    config = source.spec.config
    width = config.hidden_size
    steps = options.steps_for(work.rows)
    lengths = np.minimum(work.lengths + 2, options.max_seq_length)
    block_weights = config.num_hidden_layers * width * (4 * width + 2 * config.intermediate_size)
    operations = np.mean(6 * block_weights * lengths + 12 * config.num_hidden_layers * width * lengths**2)
    optimizer_seconds = 1.2e-9 * (block_weights + config.vocab_size * config.embedding_width)
    return steps * (0.005 + optimizer_seconds + float(operations) * options.train_batch_size / (0.7 * _REFERENCE_RATE))


def choose(
    name: str, work: Workload, source: StoredModel, options: FineTuning, batch_parts: int, needs_folds: bool
) -> Recipe:
    """The batch size must be a multiple of `batch_parts`. The options hold only what the user gave."""
    chosen: dict[str, Any] = {"learning_rate": _ADAPTER_RATE} if options.lora_rank else {}
    is_auto = name == "auto"
    is_pre_trained = bool(source.tensors)
    has_own_rate = bool(options.given("learning_rate", "learning_rates"))
    fits_head = (is_auto or options.cross_validates) and is_pre_trained and work.is_single_text
    fits_head = fits_head and not (work.has_trained_head or options.bilstm_layers)
    if is_auto:
        length, length_options = _length_and_options(work, source, options)
        batch, epochs = _batch_and_epochs(work, float(np.minimum(work.lengths + 2, length).mean()))
        chosen = length_options | {"learning_rate": usual_rate(work, source)} | chosen
        chosen |= {"train_batch_size": _rounded_up(batch, batch_parts), "num_train_epochs": epochs}
        # A user's rate is likely meant for the original's optimizer, whose early steps are three to six times as large.
        # Weight decay would shrink the weights by only about a thousandth, and costs a pass over all of them.
        if not has_own_rate:
            chosen |= {"optimizer": "adamw", "weight_decay": 0.0}
    has_fitted_head = isinstance(source.spec.head, SentenceClassifierHead) and source.spec.head.task == work.task
    # The large early steps of the original's optimizer would undo the fit of such a head.
    if has_fitted_head and not (options.cross_validates or options.bilstm_layers):
        chosen["optimizer"] = "adamw"
    chosen = {name: value for name, value in chosen.items() if not options.given(name)}
    # Cross-validation repeats nearly the whole training for each fold but one.
    seconds = training_seconds(work, source, options.changed(**chosen))
    is_cheap = work.can_cross_validate and (FOLDS - 1) * seconds <= seconds + _START_SECONDS
    chooses_length = not (options.given("max_seq_length") or _trained_length(work, source))
    folds = FOLDS if is_cheap or options.cross_validates else 1
    return Recipe(
        options=chosen,
        fits_head=fits_head,
        head_factor=10.0 if is_auto and not (has_own_rate or options.lora_rank or work.has_trained_head) else 1.0,
        rarity=0.5 if is_auto and options.teacher is None else 0.0,
        outside_weight=float(np.clip(work.rows / SMALL_TABLE, 0.3, 1)) if is_auto and options.teacher is None else 1.0,
        reading_length=min(_READING_LENGTH, source.spec.config.max_length) if is_auto and chooses_length else 0,
        calibrates=is_auto or options.cross_validates,
        folds=folds if needs_folds else 0,
    )


def in_words(recipe: Recipe, options: FineTuning, length: int, steps: int) -> str:
    rate = options.learning_rates or f"{options.learning_rate:g}"
    head = ", from a head that is fitted on frozen sentence vectors" if recipe.fits_head else ""
    tail = ", from each text's start and end" if recipe.options.get("long_texts") else ""
    answers = recipe.options.get("max_answer_length")
    return (
        f"Recipe {options.recipe}: {counted(steps, 'update')} at batch {options.train_batch_size} with "
        f"{options.optimizer} at {rate}{head}.\nTraining reads up to {length} tokens{tail}"
        + (f", and answers have up to {answers}." if answers else ".")
    )


def duration_in_words(recipe: Recipe, seconds: float, options: FineTuning, matmul_rate: float) -> str:
    """`seconds` comes from `training_seconds`, and `matmul_rate` is this machine's operations a second."""
    trainings = max(len(options.rates), 1) * options.num_restarts + recipe.folds * (1 - 1 / FOLDS)
    minutes = (1.1 * trainings * seconds * _REFERENCE_RATE / matmul_rate + _START_SECONDS) / 60
    if minutes < 1.5:
        return "about a minute or less"
    return f"about {minutes:.0f} minutes" if minutes < 100 else f"about {minutes / 60:,.0f} hours"
