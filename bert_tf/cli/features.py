"""`extract_features.py`"""

from bert_tf import launch
from bert_tf.cli.flags import command
from bert_tf.training.options import Devices
from bert_tf.weights.options import SOURCES, ModelDetails
from bert_tf.weights.sources import open_model
from data_prep.io.console import InputError
from data_prep.io.sources import Decoding, Source
from data_prep.options import Path, count, output, path, switch, text


class Extraction(Decoding, ModelDetails, Devices):
    """Data"""

    input_file: Path = path('One text a line. A pair is "a ||| b".')
    output_file: Path = output("The JSON Lines file to write.")
    init_checkpoint: Path = path(f"The weights: {SOURCES}.")
    layers: str = text("-1,-2,-3,-4", "The layers to write. 0 is the first and -1 the last.")
    max_seq_length: int = count(128, "The most tokens in one sequence.", low=5)
    batch_size: int = count(32, "Texts in one batch.")
    use_one_hot_embeddings: bool = switch(False, "Accepted as in the original. It changes no result.")


@command("input_file", "output_file", "init_checkpoint")
def main(options: Extraction) -> None:
    """Writes each token's hidden states as JSON Lines. For sentence vectors, see `bert-tf predict --task=embedding`."""
    try:
        layers = [int(layer) for layer in options.layers.split(",")]
    except ValueError:
        raise InputError(f"--layers is {options.layers}, but must be like -1,-2.") from None
    cluster = launch.start_cluster(options)
    from bert_tf.features import extract_features

    model = open_model(options.init_checkpoint, options)
    config = model.spec.config
    length = options.max_seq_length
    if not options.given("layers"):  # The defaults shrink to fit a small model.
        layers = layers[: config.num_hidden_layers]
    if not options.given("max_seq_length"):
        length = min(length, config.max_length)
    lines = Source(options.input_file, encoding=options.encoding)
    extract_features(cluster, model, lines, options.output_file, layers, length, options.batch_size)
