"""`bert-tf corpus`"""

from bert_tf.cli.flags import command
from data_prep.corpus.sources import Corpus, CorpusOptions
from data_prep.corpus.writer import write_corpus
from data_prep.io.console import InputError
from data_prep.io.workers import Workers
from data_prep.options import Path, output, share


class Cleaning(CorpusOptions):
    """Output"""

    output_file: Path = output("The text file to write.")
    eval_file: Path = output("A second file, for the documents that are set aside for evaluation.")
    eval_fraction: float = share(0.01, "The share of documents to set aside.")


@command("input_file", "output_file", tunes=False)
def main(options: Cleaning) -> None:
    """Cleans dumps and books into one sentence a line, with a blank line between documents."""
    if options.given("eval_fraction") and not options.eval_file:
        raise InputError("--eval_fraction needs an --eval_file to write those documents to.")
    with Workers(options.num_workers) as workers:
        write_corpus(Corpus(options), options.output_file, options.eval_file, options.eval_fraction, workers)
