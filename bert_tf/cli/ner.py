"""`run_ner.py`"""

from bert_tf.cli import finetuning, shared
from bert_tf.cli.flags import Flag, Flags, command
from bert_tf.model.config import FROZEN_FEATURES

_CONTEXT = Flag("document_context", False, "Read each word with its document around it, not just its sentence.")
_FROZEN = Flag(
    "frozen_features",
    None,
    "Freeze the encoder, and train a two-layer BiLSTM on these layers.",
    choices=[*FROZEN_FEATURES],
)


@command(finetuning.groups([*finetuning.FILES, _CONTEXT], max_seq_length=128, model=(_FROZEN,)))
def main(flags: Flags) -> None:
    """Fine-tunes BERT to find named entities, on CoNLL column files in IOB1 or IOB2."""
    with finetuning.start(flags) as (run, request, job):
        from bert_tf.tasks.entities import Entities
        from bert_tf.tasks.finetuning import fine_tune

        source = finetuning.open_source(flags, run)
        shared.export_if_asked(flags.export_dir, run, fine_tune(run, Entities(source, request), source, job).model)
