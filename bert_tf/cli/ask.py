"""`bert-tf ask`"""

import json

from bert_tf.cli.flags import command
from bert_tf.search.finding import checked_query
from bert_tf.search.index import Index
from bert_tf.search.options import Asking, NamedIndex
from data_prep.io.console import printable
from data_prep.options import Path, path, text


class Asked(NamedIndex):
    """Question"""

    question: str | None = text(None, "What to ask.")
    reader: Path = path("A model that answers questions, or its export.")


@command("index", "question", "reader")
def main(asked: Asked, options: Asking) -> None:
    """Finds the passages that match a question, and prints the best answer in them, as JSON."""
    question = checked_query(asked.question, "question")
    answer = Index.load(asked.index, asked.model).ask(question, asked.reader, **options.given(*options.declared()))
    print(printable(json.dumps(answer, ensure_ascii=False)))
