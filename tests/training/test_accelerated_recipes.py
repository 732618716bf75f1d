"""The auto recipe and adapters, under XLA and on two replicas. `test_families.py` has ModernBERT and DeBERTa."""

import pytest
from helpers import TF1, assert_trains_alike_on_accelerators
from samples import ROWS, planted_rows

PAIRS = [{"anchor": text, "positive": other} for (text, _), (other, _) in zip(ROWS, ROWS[::-1], strict=True)]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("rows", "options"),
    [
        (planted_rows(40, seed=0), {}),  # A head fitted first, folds, used rows and calibration.
        (planted_rows(40, seed=0), {"lora_rank": 2, "eval_fraction": 0}),
        (PAIRS, {"task": "embedding", "eval_fraction": 0}),
    ],
    ids=["auto", "adapters", "search"],
)
def test_a_run_gives_the_model_of_one_cpu(rows, options):
    assert_trains_alike_on_accelerators(TF1, rows, num_hidden_layers=1, **options)
