"""`bert-tf export`"""

from bert_tf import startup
from bert_tf.arguments import ServingOptions
from bert_tf.cli.flags import command
from bert_tf.inference.options import Exporting
from bert_tf.weights.options import Named
from bert_tf.weights.sources import open_model
from data_prep.options import Path, output


class ExportOptions(Named, Exporting):
    """Export"""

    export_dir: Path = output("The folder that gets a new version.")


@command("model", "export_dir")
def main(target: ExportOptions, options: ServingOptions) -> None:
    """Writes a SavedModel for TF Serving that takes raw text and returns answers, or another format of the model."""
    startup.import_tensorflow()
    from bert_tf.engines.exporting import export_model
    from bert_tf.engines.keras_model import KerasEngine

    export_model(KerasEngine(open_model(target.model, options), options), target.export_dir, target)
