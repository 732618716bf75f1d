"""`run_swag.py`"""

from bert_tf.cli import finetuning, shared
from bert_tf.cli.flags import Flags, command


@command(finetuning.groups(finetuning.FILES, max_seq_length=128))
def main(flags: Flags) -> None:
    """Fine-tunes BERT to pick the best of four endings, on SWAG's CSV files."""
    with finetuning.start(flags) as (run, request, job):
        from bert_tf.tasks.finetuning import fine_tune
        from bert_tf.tasks.swag import Swag

        source = finetuning.open_source(flags, run)
        shared.export_if_asked(flags.export_dir, run, fine_tune(run, Swag(source, request), source, job).model)
