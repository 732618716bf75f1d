"""Search over a corpus: a hybrid index of vectors and BM25, its evaluation, question answering, and tuning."""
