"""Fits a detector of out-of-distribution texts, with no off-topic examples.

1. The principal directions of the training rows' vectors span the subject. Each is shrunk as in ridge regression.
2. A text's similarity is the share of its vector that lies along them. Unlike the cosine to the nearest class's mean,
   that is also high for a text between two classes.
3. The threshold is the similarity that nearly all held-out rows reach. Those of training rows would be too high.

It costs one forward pass over a sample of the training rows.
"""

import numpy as np

from bert_tf.tasks.classification.metrics import small_fits
from bert_tf.tasks.problem import Evaluate
from bert_tf.tasks.reader import Split
from bert_tf.weights.familiarity import unit_vectors
from data_prep.datasets.holding_out import from_each_class

_KEPT_SHARE = 0.97
_DIRECTIONS = 128  # One more direction is kept for each label.
# The sample of training rows has about this many characters, within these limits on its rows.
_CHARACTERS = 200_000
_FEWEST_ROWS, _MOST_ROWS = 100, 1500
_ROWS_FOR_A_LABEL = 8
# The threshold is lowered by this share of its distance to 1, so that an export's rounding cannot move a copy of a
# held-out row across it.
_MARGIN = 0.01


def principal_directions(trained_on: Split, labels: int, evaluate: Evaluate) -> np.ndarray:
    """Returns the shrunk directions, as [directions, size]."""
    lengths = [sum(map(len, example.texts)) for example in trained_on.examples]
    count = int(np.clip(_CHARACTERS / max(float(np.mean(lengths)), 1), _FEWEST_ROWS, _MOST_ROWS))
    rows = from_each_class(trained_on.examples, max(count, _ROWS_FOR_A_LABEL * labels))
    rows.sort(key=lengths.__getitem__)  # Texts of similar length share a batch.
    vectors = unit_vectors(evaluate(trained_on.part("eval", rows)).outputs["vector"].astype(np.float64))
    with small_fits():
        _, values, directions = np.linalg.svd(vectors, full_matrices=False)
    # The first direction is what all texts share, which in some encoders dwarfs the rest.
    ridge = max((values[1:] ** 2).sum() / vectors.shape[1], 1e-12)
    shrunk = directions * np.sqrt(values**2 / (values**2 + ridge))[:, None]
    return shrunk[: _DIRECTIONS + labels].astype(np.float32)


def threshold_of(similarities: np.ndarray) -> float:
    """Returns a low quantile. Even among few rows it skips one or two, since one outlier would let every text pass."""
    skipped = max(int((1 - _KEPT_SHARE) * len(similarities)), min(len(similarities) // 15, 2))
    lowest = float(np.sort(similarities)[skipped])
    return float(np.float32(lowest - _MARGIN * (1 - lowest) - 1e-6))
