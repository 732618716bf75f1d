"""Every default of fine-tuning that depends on the data or the model. docs/recipe.md has the measurements."""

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

_RATE, _ROWS_AT_FULL_RATE = 0.18, 2500  # That is 1.9e-4 for MiniLM, and 6.8e-5 for BERT-Base.
_FAMILY_RATES = {"deberta-v2": 0.5, "roberta": 0.6, "xlm-roberta": 0.6}  # Their makers fine-tune more slowly.
_BASE_WIDTH = 768
_ADAPTER_RATE = 1e-3  # Adapters start at zero, and need larger steps.
_LONGEST, _MOST_TOKENS = 1024, 8192  # In one sequence, and in one batch.
_READ = 512
_REFERENCE_RATE = 1.7e11  # Operations a second in the matrix products of the two cores that the costs are from.
_START_SECONDS = 10.0  # To load a model and trace its step.


class Workload(NamedTuple):
    """What there is to train on. `lengths` are in tokens, and come from a sample of the rows."""

    task: str
    rows: int
    lengths: np.ndarray
    is_single_text: bool = False  # Whether one vector of one text, or of joined columns, decides the answer.
    can_keep_tail: bool = False
    has_trained_head: bool = False  # Whether the source's head knows these labels already.
    longest_answer: int = 0
    can_cross_validate: bool = True


@dataclass(frozen=True)
class Recipe:
    """The defaults are the paper's. A run stores its recipe, and resumes with that one."""

    options: dict[str, Any] = field(default_factory=dict)  # Values for options that the user left out.
    fits_head: bool = False  # Whether the head reads a sentence vector, and starts as a linear model on frozen ones.
    head_factor: float = 1.0  # The head's rate, over the encoder's.
    rarity: float = 0.0  # A class with n rows weighs n ** -rarity.
    outside_weight: float = 1.0  # Of a word that is in no entity.
    reading_length: int = 0  # A classifier's later texts may be longer than those that it trained on.
    calibrates: bool = False
    folds: int = 0  # How many of the `FOLDS` are held out, each from a training of its own.

    def rate_factor(self, weight_name: str) -> float:
        return 1.0 if part_of(weight_name) in ("encoder", "pooler", "projections") else self.head_factor


def name_weight(labels: int) -> float:
    """How many examples a label's name counts as. One such as "negative" can say more than many rows."""
    return max(1.0, 32 / labels)


def _rounded_up(count: float, multiple: int) -> int:
    return math.ceil(count / multiple) * multiple


def _length(work: Workload, source: StoredModel, options: FineTuning) -> tuple[int, dict[str, Any]]:
    """With the options that it takes. Padding costs nothing, so it covers nearly every text, and never shrinks."""
    own, kept = source.spec, source.spec.task_settings if source.spec.head.task == work.task else {}
    usual = (
        own.head.task == work.task and source.length_is_known and own.text.max_seq_length
    ) or options.max_seq_length
    needed = np.quantile(work.lengths, 0.99) + 3
    chosen: dict[str, Any] = {}
    if work.longest_answer:  # Windows read a long passage whole, and must be wide enough to hold any answer.
        chosen["max_answer_length"] = max(work.longest_answer, kept.get("max_answer_length") or 30)
        needed = work.longest_answer + 128 + 64  # With the stride, and with the question.
    longest = min(own.config.max_length, _LONGEST)
    if min(needed, longest) > usual and kept.get("long_texts") != "windows":
        chosen["max_seq_length"] = min(_rounded_up(needed, 64), longest)
    length = min((chosen | options.given("max_seq_length")).get("max_seq_length", usual), own.config.max_length)
    if work.can_keep_tail and np.mean(work.lengths + 2 > length) > 0.1 and not kept.get("long_texts"):
        chosen["long_texts"] = "head_tail"
    return length, chosen


def usual_rate(work: Workload, source: StoredModel) -> float:
    """Adam moves every weight alike, so a wider or deeper model's output moves further at the same rate."""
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
    updates, most_epochs, most_tokens = (200, 8, 1024) if work.is_single_text else (400, 40, 512)
    if work.has_trained_head:
        updates, most_epochs = 200, 5
    batch = 32 if work.rows > SMALL_TABLE else min(16, work.rows)
    while batch > 4 and batch * tokens > (most_tokens if work.rows < 150 * batch else _MOST_TOKENS):
        batch //= 2
    fewest_epochs = np.clip(1000 / tokens, 2, 3)  # A long text has more to teach in each pass.
    return batch, round(float(np.clip(updates * batch / work.rows, fewest_epochs, most_epochs)), 1)


def training_seconds(work: Workload, source: StoredModel, options: FineTuning) -> float:
    """Of one training on the reference machine, without its start."""
    config, width, steps = source.spec.config, source.spec.config.hidden_size, options.steps_for(work.rows)
    lengths = np.minimum(work.lengths + 2, options.max_seq_length)
    in_blocks = config.num_hidden_layers * width * (4 * width + 2 * config.intermediate_size)
    operations = np.mean(6 * in_blocks * lengths + 12 * config.num_hidden_layers * width * lengths**2)
    of_optimizer = 1.2e-9 * (in_blocks + config.vocab_size * config.embedding_width)
    return steps * (0.005 + of_optimizer + float(operations) * options.train_batch_size / (0.7 * _REFERENCE_RATE))


def choose(
    name: str, work: Workload, source: StoredModel, options: FineTuning, batch_parts: int, needs_folds: bool
) -> Recipe:
    """`batch_parts` is what a batch must divide among. The options hold only what the user gave."""
    chosen: dict[str, Any] = {"learning_rate": _ADAPTER_RATE} if options.lora_rank else {}
    is_auto, is_pre_trained = name == "auto", bool(source.tensors)
    has_own_rate = bool(options.given("learning_rate", "learning_rates"))
    fits_head = (is_auto or options.cross_validates) and is_pre_trained and work.is_single_text
    fits_head = fits_head and not (work.has_trained_head or options.bilstm_layers)
    if is_auto:
        length, lengths = _length(work, source, options)
        batch, epochs = _batch_and_epochs(work, float(np.minimum(work.lengths + 2, length).mean()))
        chosen = lengths | {"learning_rate": usual_rate(work, source)} | chosen
        chosen |= {"train_batch_size": _rounded_up(batch, batch_parts), "num_train_epochs": epochs}
        # People know their rates from the original's optimizer, whose early steps are three to six times as large.
        if not has_own_rate:  # Decay would shrink the weights by about a thousandth, for a pass over all of them.
            chosen |= {"optimizer": "adamw", "weight_decay": 0.0}
    goes_on = isinstance(source.spec.head, SentenceClassifierHead) and source.spec.head.task == work.task
    if goes_on and not (options.cross_validates or options.bilstm_layers):  # Those steps would undo so fine a fit.
        chosen["optimizer"] = "adamw"
    chosen = {name: value for name, value in chosen.items() if not options.given(name)}
    # Cross-validation repeats nearly the whole training for each fold but one.
    seconds = training_seconds(work, source, options.changed(**chosen))
    is_cheap = work.can_cross_validate and (FOLDS - 1) * seconds <= seconds + _START_SECONDS
    keeps_length = source.spec.head.task == work.task and source.length_is_known and source.spec.text.max_seq_length
    chooses_length = not (options.given("max_seq_length") or keeps_length)
    return Recipe(
        options=chosen,
        fits_head=fits_head,
        head_factor=10.0 if is_auto and not (has_own_rate or options.lora_rank or work.has_trained_head) else 1.0,
        rarity=0.5 if is_auto and options.teacher is None else 0.0,
        outside_weight=float(np.clip(work.rows / SMALL_TABLE, 0.3, 1)) if is_auto and options.teacher is None else 1.0,
        reading_length=min(_READ, source.spec.config.max_length) if is_auto and chooses_length else 0,
        calibrates=is_auto or options.cross_validates,
        folds=0 if not needs_folds else FOLDS if is_cheap or options.cross_validates else 1,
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
    """`seconds` are those of `training_seconds`, and `matmul_rate` is this machine's."""
    trainings = max(len(options.rates), 1) * options.num_restarts + recipe.folds * (1 - 1 / FOLDS)
    minutes = (1.1 * trainings * seconds * _REFERENCE_RATE / matmul_rate + _START_SECONDS) / 60
    if minutes < 1.5:
        return "about a minute or less"
    return f"about {minutes:.0f} minutes" if minutes < 100 else f"about {minutes / 60:,.0f} hours"
