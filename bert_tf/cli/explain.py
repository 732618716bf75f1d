"""`bert-tf explain`"""

from collections.abc import Iterator

from bert_tf.arguments import LoadOptions
from bert_tf.batch_prediction import Files, read_inputs
from bert_tf.cli.flags import command
from bert_tf.predictor import Predictor
from bert_tf.review.explaining import check_can_explain
from bert_tf.weights.options import NamedOrExported
from data_prep import options
from data_prep.datasets.user_data import ColumnNames
from data_prep.io.console import InputError, note, printable, progress
from data_prep.io.sources import Reading, Record
from data_prep.io.table_writing import write_table

_BAR_WIDTH = 30
_COLUMNS = ("input", "text", "start", "end", "weight")


class Explained(NamedOrExported, Reading):
    """Model and texts"""

    text: str | None = options.text(None, "A text to explain.")
    input_file: options.Path = options.path("A table of texts to explain instead.")
    text_column: str | None = options.like(Files.text_column)
    text_pair_column: str | None = options.like(ColumnNames.text_pair_column)
    label: str | None = options.text(None, "The label to explain. Default: each text's likeliest.")
    output_file: options.Path = options.output("A .csv file with a row for each word. Default: bars on the terminal.")

    def check(self) -> None:
        super().check()
        if self.model and len(self.given("text", "input_file")) != 1:
            raise InputError("Give either `text` or `input_file`.")
        if self.output_file and not self.output_file.lower().endswith(".csv"):
            raise InputError("`output_file` must be a .csv file.")


def _subject(model: Predictor, answer: Record) -> str:
    """Names what the weights explain: the chosen answer, the likeliest label, or the score."""
    if "choice" in answer:
        return f"choice {answer['choice']}"
    probabilities = answer.get("probabilities") or [0]
    return model.labels[probabilities.index(max(probabilities))] if model.labels else "the score"


def _bars(subject: str, words: list[Record]) -> Iterator[str]:
    yield f"For {subject}:" if words else "The text is empty."
    largest = max((abs(word["weight"]) for word in words), default=0) or 1
    width = max((len(word["text"]) for word in words), default=0)
    for word in words:
        bar = ("+" if word["weight"] > 0 else "-") * round(_BAR_WIDTH * abs(word["weight"]) / largest)
        yield f"  {word['text']:{width}} {word['weight']:7.2f} {bar}".rstrip()


@command("model")
def main(given: Explained, load: LoadOptions) -> None:
    """Weighs each word's part in a classifier's answer: how far the answer would fall without it."""
    model = Predictor.open(given.model, load)
    check_can_explain(model.task, model.labels, given.label)
    rows = read_inputs(model.engine, Files.of(given)) if given.input_file else [{"text": given.text}]
    lines = []
    for at, row in enumerate(progress("Explaining", unit=" texts", iterable=rows, disable=not given.output_file)):
        words = model.explain(row, given.label)
        subject = given.label or _subject(model, model.predict(row))
        if given.output_file:
            lines += [[at, subject, *(word.get(name, "text") for name in _COLUMNS)] for word in words]
        else:
            print(printable("\n".join(_bars(subject, words))))
    if given.output_file:
        write_table(given.output_file, ["row", "label", *_COLUMNS], lines, ",")
        note(f"Wrote {given.output_file}.")
