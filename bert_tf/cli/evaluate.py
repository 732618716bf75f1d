"""`bert-tf evaluate`"""

import os

from bert_tf.arguments import LoadOptions, TableOptions
from bert_tf.cli.flags import command
from bert_tf.predictor import Predictor
from bert_tf.training.scores import score_lines
from bert_tf.weights.options import NamedOrExported
from data_prep.io.console import note
from data_prep.options import Path, output, path


class Scored(NamedOrExported):
    """Model and data"""

    eval_file: Path = path("The labelled rows to score.")
    output_dir: Path = output("A folder for the scores, the report, and tables of the classes and the mistakes.")


@command("model", "eval_file")
def main(scored: Scored, table: TableOptions, options: LoadOptions) -> None:
    """Scores a model or an export on a labelled file."""
    model = Predictor.open(scored.model, options)
    scores = model.evaluate(scored.eval_file, **table.given(*table.declared()), **scored.given("output_dir"))
    print("\n".join(score_lines(scores)))
    if scored.output_dir:
        note(f"Wrote {os.path.join(scored.output_dir, 'report.html')}.")
