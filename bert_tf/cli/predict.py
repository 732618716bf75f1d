"""`bert-tf predict`"""

from bert_tf.arguments import LoadOptions
from bert_tf.batch_prediction import Files, predict_file
from bert_tf.cli.flags import command
from bert_tf.predictor import Predictor
from bert_tf.weights.options import NamedOrExported


@command("model")
def main(named: NamedOrExported, given: Files, options: LoadOptions) -> None:
    """Answers each row from a model or an export, and keeps all of the row's own columns."""
    predict_file(Predictor.open(named.model, options, quiet=False).engine, given)
