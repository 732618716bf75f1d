"""`bert-tf corpus`"""

from bert_tf.cli.flags import Flag, Flags, command, required, share
from bert_tf.cli.shared import WORKERS
from data_prep.console import InputError
from data_prep.corpus.documents import Format
from data_prep.corpus.sources import Corpus
from data_prep.corpus.writer import write_corpus
from data_prep.workers import Workers

INPUT = [
    required(
        "input_file",
        "Files, folders or globs, separated by commas: sentence-per-line text, MediaWiki dumps, WikiExtractor output, "
        "JSON Lines or books.",
    ),
    Flag("input_format", "auto", "auto detects each file's format.", choices=["auto", *map(str, Format)]),
]


@command(
    {
        "Files": [
            *INPUT,
            required("output_file", "The text file to write."),
            Flag("eval_file", None, "A second file, for the documents that are set aside for evaluation."),
            share("eval_fraction", 0.01, "The share of documents to set aside."),
            WORKERS,
        ]
    }
)
def main(flags: Flags) -> None:
    """Cleans dumps and books into one sentence a line, with a blank line between documents."""
    if flags.given("eval_fraction") and not flags.eval_file:
        raise InputError("--eval_fraction needs an --eval_file to write those documents to.")
    with Workers(flags.num_workers) as workers:
        corpus = Corpus(flags.input_file, flags.input_format)
        write_corpus(corpus, flags.output_file, flags.eval_file, flags.eval_fraction, workers)
