"""`bert-tf audit`"""

from bert_tf.cli.flags import command
from bert_tf.review.auditing import AuditOptions, audit
from bert_tf.weights.options import NamedOrExported
from data_prep.options import Path, path


class Audited(NamedOrExported):
    """Model and data"""

    input_file: Path = path("The labelled rows to check.")


@command("model", "input_file", "output_dir")
def main(audited: Audited, options: AuditOptions) -> None:
    """Ranks a table's rows by how likely their label is wrong, and suggests the right one.

    It cross-validates, unless the model has the table's labels already and was not trained on these rows.
    """
    audit(audited.model, audited.input_file, **options.given(*options.declared()))
