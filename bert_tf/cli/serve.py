"""`bert-tf serve`"""

from functools import partial

from bert_tf.arguments import LoadOptions
from bert_tf.cli.flags import command
from bert_tf.inference.extras import require_packages
from bert_tf.predictor import Predictor
from bert_tf.server.options import SearchServing, ServerOptions
from bert_tf.weights.options import NamedOrExported
from data_prep.io.console import InputError


@command()
def main(named: NamedOrExported, search: SearchServing, server: ServerOptions, options: LoadOptions) -> None:
    """Answers over HTTP from a model, an export or a search index, and swaps in each new version of the last two."""
    require_packages("Serving", "serve", "fastapi", "uvicorn", "prometheus_client")
    from bert_tf.server.run import serve_index, serve_model

    if not search.index:
        named.require("model")
        return serve_model(named.model, partial(Predictor.open, options=options, quiet=False), server)
    if given := options.given(*options.declared()):
        raise InputError(f"An `index` uses its model as it was when it was built. Leave out `{min(given)}`.")
    serve_index(search, named.model, server)
