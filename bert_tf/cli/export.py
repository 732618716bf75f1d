"""`bert-tf export`"""

import dataclasses
from typing import TYPE_CHECKING

from bert_tf import runtime
from bert_tf.cli import shared
from bert_tf.cli.flags import Flag, Flags, Groups, command, count, required
from bert_tf.cli.squad import THRESHOLD, WINDOWS
from bert_tf.model.config import Task
from bert_tf.weights.sources import open_model
from bert_tf.weights.stored import TextSettings

if TYPE_CHECKING:
    from bert_tf.serving.signatures import ServingOptions

_TASKS = [task.replace(Task.PRETRAINING, "fill_mask") for task in Task]
SERVING: Groups = {
    "Model": [required("model", f"The model: {shared.SOURCES}."), *shared.MODEL_DETAILS],
    "Answers (each follows the model unless given)": [
        Flag("task", None, "embedding gives sentence vectors from any model.", choices=_TASKS),
        Flag(
            "pooling", None, "Sentence vectors are the [CLS] state or the mean of all states.", choices=["cls", "mean"]
        ),
        Flag("normalize", None, "Scale sentence vectors to length 1.", bool),
        Flag("text_pair", None, "The classifier reads `text` and `text_pair`.", bool),
        count("max_seq_length", None, "Tokens in one sequence.", low=8),
        dataclasses.replace(
            THRESHOLD, default=None, kind=float, help=f"{THRESHOLD.help} Pass 0 for a published v2.0 model."
        ),
        *WINDOWS,
    ],
}


def serving_options(flags: Flags) -> "ServingOptions":
    """Starts TensorFlow."""
    runtime.start()
    from bert_tf.serving.signatures import ServingOptions

    return flags.fill(ServingOptions, text=flags.given(*vars(TextSettings())))


_EXPORT = [
    required("export_dir", "The folder that gets a new version."),
    Flag("signatures", "serving_default,tokens", "`tokens` alone needs only TensorFlow's core ops."),
]


@command({"Export": _EXPORT, **SERVING})
def main(flags: Flags) -> None:
    """Writes a SavedModel for TF Serving that takes raw text and returns answers."""
    options = serving_options(flags)
    from bert_tf.serving.export import export

    names = [name.strip() for name in flags.signatures.split(",")]
    export(open_model(shared.model_choice(flags, flags.model)), flags.export_dir, options, names)
