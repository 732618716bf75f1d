"""`run_squad.py`"""

from bert_tf.cli import finetuning
from bert_tf.cli.flags import command
from bert_tf.tasks.options import Actions
from bert_tf.tasks.question_answering.options import SquadScript


@command("output_dir")
def main(actions: Actions, options: SquadScript) -> None:
    """Fine-tunes BERT to answer questions, on SQuAD v1.1 or v2.0 files. A predict file with answers is scored too."""
    finetuning.run("question_answering", actions, options)
