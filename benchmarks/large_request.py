"""What a reranker's SavedModel spends on 16 MB of text. Run: python -m benchmarks.large_request"""

import tempfile
import time

import bert_tf
from benchmarks.measure import DATA, describe_cpu

_RERANKER = "cross-encoder/ms-marco-MiniLM-L6-v2"


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        folder = bert_tf.load(_RERANKER).export(scratch, verbose=False)
        import tensorflow as tf

        serve = tf.saved_model.load(folder).signatures["serving_default"]
    book, query = (DATA / "books/2701-0.txt").read_bytes() * 14, b"Who is the captain?"
    # The short texts fill a sequence too, so that the model's own work is the same.
    requests = {
        "warm-up": ([query], [book[:3000]]),
        "1 passage of 3 kB": ([query], [book[:3000]]),
        "1 passage of 16 MB": ([query], [book[:16_000_000]]),
        "a query and a passage of 8 MB each": ([book[:8_000_000]], [book[1000:8_000_000]]),
        "16 passages of 3 kB": ([query] * 16, [book[:3000]] * 16),
        "16 passages of 1 MB": ([query] * 16, [book[:1_000_000]] * 16),
    }
    print(describe_cpu())
    for name, (queries, passages) in requests.items():
        started = time.perf_counter()
        serve(text=tf.constant(queries), text_pair=tf.constant(passages))
        print(f"{name}: {time.perf_counter() - started:.2f} s")


if __name__ == "__main__":
    main()
