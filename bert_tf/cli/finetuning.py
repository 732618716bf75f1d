"""The flags and the flow that all fine-tuning runners share."""

import contextlib
import math
from collections.abc import Iterator
from typing import TYPE_CHECKING

from bert_tf.cli import shared
from bert_tf.cli.flags import Flag, Flags, Groups, count, share
from bert_tf.training.options import Cadence, Schedule
from bert_tf.weights.sources import open_model
from bert_tf.weights.stored import StoredModel, TextSettings
from data_prep.console import InputError

if TYPE_CHECKING:
    from bert_tf.tasks.finetuning import FineTuning
    from bert_tf.tasks.problem import Request
    from bert_tf.training.run import Run

FILES = [
    Flag("train_file", None, "The examples to train on."),
    Flag("eval_file", None, "The examples to score."),
    Flag("predict_file", None, "The examples to predict."),
]


def groups(data: list[Flag], max_seq_length: int, model: tuple[Flag, ...] = ()) -> Groups:
    return {
        "Data": [
            *data,
            Flag("max_seq_length", max_seq_length, "Tokens in one sequence. A trained model remembers its own.", low=8),
        ],
        "Actions": [
            shared.OUTPUT_DIR,
            Flag("do_train", False, "Train, or resume."),
            Flag("do_eval", False, "Evaluate after each epoch, and at the end into eval_results.txt."),
            Flag("do_predict", False, "Write predictions."),
            shared.EXPORT_DIR,
        ],
        "Model": [
            *shared.MODEL,
            count("bilstm_layers", 0, "BiLSTM layers between the encoder and the head.", low=0),
            count("bilstm_size", 768, "Their width, both directions together.", low=2),
            *model,
        ],
        "Training": [
            Flag("num_train_epochs", 3.0, "Passes over the training records.", low=1e-9),
            share("warmup_proportion", 0.1, "The share of the steps over which the rate rises."),
            *shared.TRAINING,
            count("eval_batch_size", 8, "Examples in one evaluation batch."),
            count("predict_batch_size", 8, "Examples in one prediction batch."),
        ],
        "Picking the best": [
            Flag("keep_best", False, "Keep the epoch with the best evaluation, not the last."),
            Flag("learning_rates", None, "Rates to search, separated by commas. The paper's: 2e-5,3e-5,4e-5,5e-5."),
            count("num_restarts", 1, "Runs at each rate, each from another seed."),
        ],
        "Hardware": shared.HARDWARE,
    }


def _rates(text: str | None) -> tuple[float, ...]:
    with contextlib.suppress(ValueError):
        rates = tuple(dict.fromkeys(float(rate) for rate in text.split(","))) if text else ()
        if all(0 < rate < math.inf for rate in rates):
            return rates
    raise InputError(f"--learning_rates is {text}, but must be like 2e-5,3e-5.")


@contextlib.contextmanager
def start(flags: Flags, export_holds_versions: bool = True) -> Iterator[tuple["Run", "Request", "FineTuning"]]:
    shared.require_action(flags, "do_train", "do_eval", "do_predict", "export_dir")
    rates = _rates(flags.learning_rates)
    with shared.start_run(flags, flags.export_dir, export_holds_versions) as run:
        from bert_tf.tasks.finetuning import FineTuning
        from bert_tf.tasks.problem import Request

        head = flags.given("bilstm_layers", "bilstm_size", "frozen_features")
        if head.get("frozen_features"):
            head.setdefault("bilstm_layers", 2)
        request = flags.fill(Request, head=head, text=flags.given(*vars(TextSettings())))
        schedule = flags.fill(Schedule, num_train_steps=0, num_warmup_steps=0)
        cadence = flags.fill(Cadence, keep_best=None)
        yield (
            run,
            request,
            flags.fill(
                FineTuning, schedule=schedule, cadence=cadence, learning_rates=rates, eval_each_epoch=flags.do_eval
            ),
        )


def open_source(flags: Flags, run: "Run") -> StoredModel:
    return open_model(run.model_choice(shared.model_choice(flags, flags.init_checkpoint), flags.do_train))
