"""`bert-tf index`"""

from bert_tf.cli.flags import command
from bert_tf.search.index import Index
from bert_tf.search.options import Building
from data_prep.io.console import InputError
from data_prep.options import Options, Path, comma_list, output, path, text


class Indexed(Options):
    """Corpus, model and index"""

    corpus: Path = path("A table, a folder of .txt, .md or .rst files, or a folder in BEIR's layout.")
    model: Path = path("A sentence encoder or its export. Default: that of the index, if there is one already.")
    index: Path = output("The folder of the index.")
    remove: str | None = text(None, "Ids of documents to remove instead of indexing, separated by commas.")


@command("index")
def main(given: Indexed, options: Building) -> None:
    """Builds a search index, or adds documents to one and replaces those of the same ids. It goes on after a kill."""
    if len(given.given("corpus", "remove")) != 1:
        raise InputError("Give either a `corpus` to index, or the ids to `remove`.")
    if given.remove:
        index = Index.load(given.index, given.model)
        index.remove(given.remove if given.remove in index else comma_list(given.remove))
        index.save(given.index)
    else:
        Index.build(given.model, given.corpus, given.index, **options.given(*options.declared()))
