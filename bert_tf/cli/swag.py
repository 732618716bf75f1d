"""`run_swag.py`"""

from bert_tf.cli import finetuning
from bert_tf.cli.flags import command
from bert_tf.tasks.options import Actions, OriginalsScript


@command("output_dir")
def main(actions: Actions, options: OriginalsScript) -> None:
    """Fine-tunes BERT to pick the best of four endings, on SWAG's CSV files."""
    finetuning.run("multiple_choice", actions, options)
