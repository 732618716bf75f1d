"""`create_pretraining_data.py`"""

import atexit
import gc

from bert_tf import api
from bert_tf.cli.flags import command


@command("input_file", "output_file", "vocab_file", passes_on_with="use_beam")
def main(options: api.DataOptions) -> None:
    """Turns text into masked, sentence-paired TFRecords for run_pretraining.py."""
    atexit.register(gc.freeze)  # Python's final garbage collections only delay the exit.
    api.write_records(options)
