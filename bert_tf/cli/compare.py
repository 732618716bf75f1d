"""`bert-tf compare`"""

from bert_tf.cli.flags import command
from bert_tf.review.comparing import CompareOptions, compare, sentences_of
from data_prep.io.console import InputError
from data_prep.options import Options, Path, path, switch


class Compared(Options):
    """Models and data"""

    first: Path = path("A model or an export, such as the one in use.")
    second: Path = path("Another model or export, such as the successor of the first.")
    eval_file: Path = path("The labelled rows to score both on.")
    fail_if_worse: bool = switch(False, "Exit with status 1 if the second is worse by more than chance.")


@command("first", "second", "eval_file")
def main(compared: Compared, options: CompareOptions) -> None:
    """Scores two models on the same rows, and says whether their difference is more than chance."""
    result = compare(compared.first, compared.second, compared.eval_file, **options.given(*options.declared()))
    print("\n".join(sentences_of(result)), flush=True)
    if compared.fail_if_worse and result["verdict"] == "worse":
        raise InputError(f"{compared.second} is worse than {compared.first}.")
