"""`bert-tf embed`"""

from bert_tf.cli import finetuning
from bert_tf.cli.flags import command
from bert_tf.search.tuning import tune
from bert_tf.tasks.embedding.options import EmbeddingOptions
from bert_tf.tasks.options import Actions


@command("output_dir")
def main(actions: Actions, options: EmbeddingOptions) -> None:
    """Trains sentence vectors for search, on a table of anchor, positive and optionally negative texts.

    With --corpus it mines hard negatives, and keeps the tuned model only if search of that corpus gets no worse.
    """
    if options.corpus is None:
        finetuning.run("embedding", actions, options)
    else:
        tune(actions, options)
