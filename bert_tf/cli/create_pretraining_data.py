"""`create_pretraining_data.py`"""

from bert_tf.cli.flags import command
from bert_tf.pretraining_data import DataOptions, write_records


@command("input_file", "output_file", "vocab_file", passes_on_with="use_beam")
def main(options: DataOptions) -> None:
    """Turns text into masked, sentence-paired TFRecords for run_pretraining.py."""
    write_records(options)
