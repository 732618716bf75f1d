"""`bert-tf serve`"""

from functools import partial

from bert_tf.arguments import LoadOptions
from bert_tf.cli.flags import command
from bert_tf.inference.versions import require_packages
from bert_tf.predictor import Predictor
from bert_tf.server.options import ServerOptions
from bert_tf.weights.options import NamedOrExported


@command("model")
def main(named: NamedOrExported, server: ServerOptions, options: LoadOptions) -> None:
    """Answers over HTTP from a model or an export, and swaps in each new version of an export."""
    require_packages("Serving", "serve", "fastapi", "uvicorn", "prometheus_client")
    from bert_tf.server.run import serve

    serve(named.model, partial(Predictor.open, options=options, quiet=False), server)
