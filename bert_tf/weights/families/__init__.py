"""The table of model families. Each maps its own config keys and weight names to those of our one encoder."""

from bert_tf.weights.families.bert import Bert
from bert_tf.weights.families.deberta import DebertaV3
from bert_tf.weights.families.distilbert import DistilBert
from bert_tf.weights.families.electra import Electra
from bert_tf.weights.families.modernbert import ModernBert
from bert_tf.weights.families.mpnet import MPNet
from bert_tf.weights.families.roberta import Camembert, Roberta, XlmRoberta
from data_prep.io.console import InputError

_KINDS = Bert, DistilBert, Electra, Roberta, XlmRoberta, Camembert, MPNet, ModernBert, DebertaV3
FAMILIES = {kind.model_type: kind() for kind in _KINDS}


def family_of(model_type: str) -> Bert:
    if model_type not in FAMILIES:
        raise InputError(f"This describes a {model_type} model, which bert-tf lacks. It has {', '.join(FAMILIES)}.")
    return FAMILIES[model_type]
