"""The names that a run writes in its `output_dir`."""

import os
import re
from collections.abc import Collection, Iterable
from functools import cache

from data_prep.datasets.glue import GLUE
from data_prep.io import files, ownership

INDEX_FOLDER = "index"

_OF_ANY_RUN = {"": "report.html", "do_train": "run.json curves.png", "do_eval": "eval_results.txt"}
_OF_FINE_TUNING = {
    "do_train": "search.tsv teacher.tsv train.tf_record* choosing.tf_record* eval_results.txt",
    "do_eval": "eval*.tf_record* per_class.tsv per_type.tsv confusion_matrix.png mistakes.csv",
    "do_predict": "predict*.tf_record* test_results*.tsv predictions.csv predictions.tsv predictions.jsonl "
    "predictions.json predictions.conll nbest_predictions.json null_odds.json eval_results.txt",
}
_OF_THE_PAPER = "last_state.json glue.tsv runs.tsv ablation.tsv ablation.png"
_OF_THE_ORIGINAL = (
    "*.tf_record eval_results.txt test_results.tsv predictions.json nbest_predictions.json null_odds.json"
)
_IN_A_MODEL = re.compile(
    r"(.*/)?(model|step-\d+(\.damaged)?)/((\d+_[A-Za-z]+/)?(config\.json|model\.safetensors)|tokenizer(_config)?\.json"
    r"|(optimizer|trained|familiarity)\.safetensors|(state|modules|sentence_bert_config|config_sentence_transformers)\.json"
    r"|vocab\.txt|trained_rows\.hashes)"
)
# What shows that an earlier release ran in a folder: a file, and what it holds.
_SIGNS = {
    "run.json": b'"format_version"',
    "*.tf_record.manifest.json": b'"format_version"',
    "report.html": b"default-src 'none'; style-src 'unsafe-inline'",
}


def _patterns(actions: Iterable[str], fine_tunes: bool = True) -> list[str]:
    groups = [_OF_ANY_RUN, _OF_FINE_TUNING] if fine_tunes else [_OF_ANY_RUN]
    return [pattern for group in groups for action in ("", *actions) for pattern in group.get(action, "").split()]


def _shows(folder: str, signs: dict[str, bytes]) -> bool:
    paths = {name: os.path.join(folder, name) for name in files.names_in(folder)}
    return any(
        ownership.matches(name, [pattern]) and files.is_file(path) and sign in files.read_range(path, 0, 1024)
        for name, path in paths.items()
        for pattern, sign in signs.items()
    )


def _of_an_earlier_release(folder: str) -> list[str]:
    """The files that lie where we write them: in the folder, in the runs within it, and in their models."""
    patterns = [*_patterns(_OF_FINE_TUNING), *_OF_THE_PAPER.split()]
    is_run = cache(lambda inner: _shows(os.path.join(folder, inner), _SIGNS))

    def is_ours(name: str) -> bool:
        inner, own = os.path.split(name)
        if os.path.basename(inner) == "submission":
            return own.endswith(".tsv")
        if inner.endswith("checkpoints/held-out"):
            return ownership.matches(own, ["fold-*.npz", "eval_results.txt"])
        return bool(_IN_A_MODEL.fullmatch(name)) or (ownership.matches(own, patterns) and is_run(inner))

    return list(filter(is_ours, files.names_under(folder)))


def ledger_of(folder: str) -> ownership.Ledger:
    """A run that kept no ledger wrote over every file with one of its names, so those count as ours."""
    ledger = ownership.Ledger(folder, shared=[f"{INDEX_FOLDER}/*"])
    if ledger.is_new and (_shows(folder, _SIGNS) or _holds_runs(folder)):
        ledger.adopt(_of_an_earlier_release(folder))
    elif ledger.is_new and _shows(folder, {"checkpoint": b"model_checkpoint_path"}):
        ledger.adopt(name for name in files.names_in(folder) if ownership.matches(name, _OF_THE_ORIGINAL.split()))
    return ledger


def _holds_runs(folder: str) -> bool:
    """As that of all GLUE tasks does, or an ablation's."""
    return any(
        _shows(os.path.join(folder, name), _SIGNS) for name in (*(each.name for each in GLUE), "bert/pretraining")
    )


def replaced_by(folder: str, actions: Collection[str], fine_tunes: bool) -> list[str]:
    """The folder's files that a run with these actions may write anew. Fine-tuning scores unasked."""
    patterns = _patterns({*actions, *["do_eval"] * (fine_tunes and "do_train" in actions)}, fine_tunes)
    return [os.path.join(folder, name) for name in files.names_in(folder) if ownership.matches(name, patterns)]
