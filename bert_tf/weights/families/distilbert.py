"""DistilBERT has no segments, a ReLU in its classifier's pooler, and names of its own for everything."""

from bert_tf.model.names import BLOCKS, ENCODER, MASKED_LM, POOLER, WORD_BIAS
from bert_tf.weights.families.bert import Bert


class DistilBert(Bert):
    model_type = "distilbert"
    class_name = "DistilBert"
    prefix = "distilbert"
    has_next_sentence = has_causal = False
    config_keys = (
        ("hidden_size", "dim"),
        ("num_hidden_layers", "n_layers"),
        ("num_attention_heads", "n_heads"),
        ("intermediate_size", "hidden_dim"),
        ("hidden_act", "activation"),
        ("hidden_dropout_prob", "dropout"),
        ("attention_probs_dropout_prob", "attention_dropout"),
        ("classifier_dropout", "seq_classif_dropout"),
    )
    conventions = (("type_vocab_size", 0), ("pooler_act", "relu"), ("layer_norm_eps", 1e-12))
    harmless_keys = ("qa_dropout", "sinusoidal_pos_embds", "tie_weights_")  # Sinusoids are stored as weights too.
    weight_names = (
        ("attention.self.query.", "attention.q_lin."),
        ("attention.self.key.", "attention.k_lin."),
        ("attention.self.value.", "attention.v_lin."),
        ("attention.output.dense.", "attention.out_lin."),
        ("attention.output.LayerNorm.", "sa_layer_norm."),
        ("intermediate.dense.", "ffn.lin1."),
        ("output.dense.", "ffn.lin2."),
        ("output.LayerNorm.", "output_layer_norm."),
        (BLOCKS, f"{ENCODER}.transformer."),
        (f"{POOLER}dense.", "pre_classifier."),
        (f"{MASKED_LM}transform.dense.", "vocab_transform."),
        (f"{MASKED_LM}transform.LayerNorm.", "vocab_layer_norm."),
        (f"{MASKED_LM}decoder.weight", "vocab_projector.weight"),
        (WORD_BIAS, "vocab_projector.bias"),
    )
