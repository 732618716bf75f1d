"""Search over a corpus: an index of vectors and words, its scores, answers from it, and tuning for it."""
