"""`bert-tf convert`"""

from bert_tf import startup
from bert_tf.cli.flags import command
from bert_tf.weights.folder import write_folder
from bert_tf.weights.options import ModelDetails, Named
from bert_tf.weights.sources import open_model
from data_prep.io import atomic
from data_prep.io.console import note
from data_prep.options import Path, output, text


class Converting(Named, ModelDetails):
    """Output"""

    output_dir: Path = output("A new folder.")
    format: str = text("huggingface", "Our model folder, or the original's TF1 checkpoint.", ["huggingface", "google"])


@command("model", "output_dir")
def main(options: Converting) -> None:
    """Converts any weights to a model folder, which `transformers` opens too, or to a TF1 checkpoint."""
    atomic.check_new_folder(options.output_dir, "output_dir")
    startup.import_tensorflow()
    from bert_tf.tasks.loading import checked
    from bert_tf.weights.google import write_google

    model = checked(open_model(options.model, options))
    model.check_may_answer()  # A converted folder would hide the problem, such as an unfinished run.
    if options.format == "google":
        write_google(options.output_dir, model)
    else:
        write_folder(options.output_dir, model.spec, model.tensors)
    note(f"Wrote {options.output_dir}.")
