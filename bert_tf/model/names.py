"""The names that weights have here, whatever their family. They are BERT's in `transformers`."""

ENCODER = "bert"
BLOCKS = f"{ENCODER}.encoder."
POOLER = f"{ENCODER}.pooler."
EMBEDDINGS = f"{ENCODER}.embeddings."
FINAL_NORM = f"{ENCODER}.final_LayerNorm."
WORD_EMBEDDINGS = f"{EMBEDDINGS}word_embeddings.weight"
MASKED_LM = "cls.predictions."
NEXT_SENTENCE = "cls.seq_relationship."
SPANS = "qa_outputs."
CLASSIFIER = "classifier."
PROJECTION = "projection."
WORD_BIAS = f"{MASKED_LM}bias"

_PARTS = {
    POOLER: "pooler",
    f"{ENCODER}.": "encoder",
    MASKED_LM: "masked-LM head",
    NEXT_SENTENCE: "next-sentence head",
    SPANS: "span head",
    CLASSIFIER: "classifier head",
    PROJECTION: "projections",
    "bilstm.": "BiLSTM",
    "layer_mix": "layer weights",
}


def part_of(name: str) -> str:
    """Names the part that a weight belongs to, for messages. A part is loaded whole, or not at all."""
    return next((part for prefix, part in _PARTS.items() if name.startswith(prefix)), name.split(".")[0])
