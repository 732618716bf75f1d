"""`bert-tf evaluate`"""

import os

from bert_tf.arguments import LoadOptions, TableOptions
from bert_tf.cli.flags import command
from bert_tf.predictor import Predictor
from bert_tf.search.index import Index
from bert_tf.search.options import Evaluating, Mixing, NamedIndex
from bert_tf.search.scoring import table_lines
from bert_tf.training.scores import score_lines
from bert_tf.weights.options import NamedOrExported
from data_prep.io.console import InputError, note
from data_prep.options import Path, like, output, path


class Scored(NamedOrExported):
    """Model and data"""

    eval_file: Path = path("The labelled rows to score.")
    output_dir: Path = output("A folder for the scores, the report and its tables, or for an index's TREC runs.")


class Searched(Mixing):
    """Search, against the whole corpus"""

    index: Path = like(NamedIndex.index, help="Scores this index instead. `model` then says where its model has moved.")
    queries: Path = path("Queries with their ids, a table of pairs, or a folder in BEIR's layout.")
    qrels: Path = path("BEIR's or TREC's judgements of those queries.")


def _score_index(scored: Scored, searched: Searched, table: TableOptions, options: LoadOptions) -> None:
    given = table.given(*table.declared()) | options.given(*options.declared())
    if foreign := given.keys() - Evaluating.declared().keys():
        raise InputError(f"`{min(foreign)}` is for scoring a model, not an `index`.")
    searched = searched.changed(queries=searched.queries or scored.eval_file)
    searched.require("queries")
    given |= searched.given(*Mixing.declared()) | scored.given("output_dir")
    metrics = Index.load(searched.index, scored.model).evaluate(searched.queries, searched.qrels, **given)
    print("\n".join(table_lines(metrics)))


@command()
def main(scored: Scored, table: TableOptions, options: LoadOptions, searched: Searched) -> None:
    """Scores a model or an export on a labelled file, or each way of searching an index on judged queries."""
    if searched.index:
        return _score_index(scored, searched, table, options)
    if search_only := searched.given(*searched.declared().keys() - {"where"}):
        raise InputError(f"`{min(search_only)}` needs an `index`.")
    scored.require("model", "eval_file")
    model = Predictor.open(scored.model, options)
    scores = model.evaluate(scored.eval_file, **table.given(*table.declared()), **scored.given("output_dir"))
    print("\n".join(score_lines(scores)))
    if scored.output_dir:
        note(f"Wrote {os.path.join(scored.output_dir, 'report.html')}.")
