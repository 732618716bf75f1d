"""The names that weights have here, whatever their family. They are BERT's in `transformers`."""

ENCODER = "bert"
BLOCKS, POOLER, EMBEDDINGS = f"{ENCODER}.encoder.", f"{ENCODER}.pooler.", f"{ENCODER}.embeddings."
FINAL_NORM = f"{ENCODER}.final_LayerNorm."
WORD_EMBEDDINGS = f"{EMBEDDINGS}word_embeddings.weight"
MASKED_LM, NEXT_SENTENCE, SPANS, CLASSIFIER = "cls.predictions.", "cls.seq_relationship.", "qa_outputs.", "classifier."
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
    """What messages call the part that a weight belongs to. A part is loaded whole, or not at all."""
    return next((part for prefix, part in _PARTS.items() if name.startswith(prefix)), name.split(".")[0])
