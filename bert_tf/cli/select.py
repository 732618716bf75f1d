"""`bert-tf select`"""

from bert_tf.arguments import LoadOptions
from bert_tf.batch_prediction import Files, predict_file
from bert_tf.cli.flags import command
from bert_tf.predictor import Predictor
from bert_tf.review.selecting import Count
from bert_tf.weights.options import NamedOrExported


@command("model")
def main(named: NamedOrExported, wanted: Count, given: Files, options: LoadOptions) -> None:
    """Writes the unlabelled rows that are most worth labelling, the best first, with the model's answers."""
    model = Predictor.open(named.model, options)
    predict_file(model.engine, given, lambda inputs, answers: model.select(inputs, wanted.count, answers=answers))
