"""Trains at several rates from several seeds, and keeps the best."""

import os
from collections.abc import Callable
from itertools import product

from bert_tf.tasks.options import FineTuning
from bert_tf.training.loop import Diverged
from bert_tf.training.run import SEARCH_FOLDER, Run
from bert_tf.training.scores import mean_and_deviation, signed_score
from bert_tf.weights.folder import read_folder
from bert_tf.weights.stored import StoredModel
from data_prep.io.console import InputError, note, warn
from data_prep.io.table_writing import write_table


def trial_folder(rate: float, seed: int) -> str:
    return f"{SEARCH_FOLDER}/rate-{rate:g}-seed-{seed}"


def search(
    run: Run, options: FineTuning, headline: str, score_trial: Callable[[Run, FineTuning], float]
) -> StoredModel:
    """Runs each trial in a folder under `search/`, and returns the best one's model.

    `score_trial` returns a signed score, of which higher is better.
    """
    seeds = range(options.random_seed, options.random_seed + options.num_restarts)
    sign = signed_score({headline: 1.0}, headline)  # This is -1 for a loss or an error.
    rows, folders = [], []
    for rate, seed in product(options.rates or [options.learning_rate], seeds):
        note(f"Search: learning rate {rate:g}, seed {seed}.")
        child = run.child(trial_folder(rate, seed))
        trial = options.changed(learning_rate=rate, random_seed=seed, learning_rates=None, num_restarts=1)
        try:
            rows.append((rate, seed, sign * score_trial(child, trial)))
        except Diverged:
            warn(f"The run at rate {rate:g} from seed {seed} diverged, and is left out.")
            continue
        folders.append(child.model_folder)
        child.discard_checkpoints()
    if not rows:
        raise InputError("Every run of the search diverged. Try lower `learning_rates`.")
    signed = [sign * score for _, _, score in rows]
    best = read_folder(folders[signed.index(max(signed))])
    if run.cluster.is_chief:
        write_table(run.path("search.tsv"), ["learning_rate", "random_seed", headline], rows)
        for rate in dict.fromkeys(rate for rate, _, _ in rows):
            scores = [score for trial_rate, _, score in rows if trial_rate == rate]
            best_score = max(scores) if sign > 0 else min(scores)
            note(f"  rate {rate:g}: {headline} {mean_and_deviation(scores, 4)}, best {best_score:.4f}")
        note(f"Keeping the best, {os.path.dirname(best.origin)}.")
    return best
