"""MPNet is RoBERTa with no segments, and with a relative position bias in its attention."""

from bert_tf.weights.families.roberta import LM_HEAD, Roberta


class MPNet(Roberta):
    model_type = "mpnet"
    class_name = "MPNet"
    prefix = "mpnet"
    config_keys = (("relative_buckets", "relative_attention_num_buckets"),)
    defaults = (("pad_token_id", 1), ("relative_attention_num_buckets", 32))
    conventions = (("type_vocab_size", 0),)
    weight_names = (
        ("attention.self.query.", "attention.attn.q."),
        ("attention.self.key.", "attention.attn.k."),
        ("attention.self.value.", "attention.attn.v."),
        ("attention.output.dense.", "attention.attn.o."),
        ("attention.output.LayerNorm.", "attention.LayerNorm."),
        *LM_HEAD,
    )
