"""The files that a run writes in its `output_dir`, and how to recognize those of earlier releases."""

import os
import re
from collections.abc import Collection, Iterable
from functools import cache

from data_prep.datasets.glue import GLUE
from data_prep.io import files, ownership

INDEX_FOLDER = "index"

# These two map an action to the patterns of the files that it writes. Those under "" are always written.
_COMMON_FILES = {"": "report.html", "do_train": "run.json curves.png", "do_eval": "eval_results.txt"}
_FINE_TUNING_FILES = {
    "do_train": "search.tsv teacher.tsv train.tf_record* choosing.tf_record* eval_results.txt",
    "do_eval": "eval*.tf_record* per_class.tsv per_type.tsv confusion_matrix.png mistakes.csv",
    "do_predict": "predict*.tf_record* test_results*.tsv predictions.csv predictions.tsv predictions.jsonl "
    "predictions.json predictions.conll nbest_predictions.json null_odds.json eval_results.txt",
}
_PAPER_FILES = "last_state.json glue.tsv runs.tsv ablation.tsv ablation.png"
_ORIGINAL_BERT_FILES = (
    "*.tf_record eval_results.txt test_results.tsv predictions.json nbest_predictions.json null_odds.json"
)
_MODEL_FILE = re.compile(
    r"(.*/)?(model|step-\d+(\.damaged)?)/((\d+_[A-Za-z]+/)?(config\.json|model\.safetensors)|tokenizer(_config)?\.json"
    r"|(optimizer|trained|familiarity)\.safetensors|(state|modules|sentence_bert_config|config_sentence_transformers)\.json"
    r"|vocab\.txt|trained_rows\.hashes)"
)
# An earlier release ran in a folder if it has a file of one of these patterns, with these bytes near its start.
_RUN_MARKERS = {
    "run.json": b'"format_version"',
    "*.tf_record.manifest.json": b'"format_version"',
    "report.html": b"default-src 'none'; style-src 'unsafe-inline'",
}


def _patterns(actions: Iterable[str], fine_tunes: bool = True) -> list[str]:
    groups = [_COMMON_FILES, _FINE_TUNING_FILES] if fine_tunes else [_COMMON_FILES]
    return [pattern for group in groups for action in ("", *actions) for pattern in group.get(action, "").split()]


def _has_marker(folder: str, markers: dict[str, bytes]) -> bool:
    paths = {name: os.path.join(folder, name) for name in files.names_in(folder)}
    return any(
        ownership.matches(name, [pattern]) and files.is_file(path) and marker in files.read_range(path, 0, 1024)
        for name, path in paths.items()
        for pattern, marker in markers.items()
    )


def _files_of_earlier_release(folder: str) -> list[str]:
    """Lists the files at paths that bert-tf writes: in the folder, in the runs within it, and in their models."""
    patterns = [*_patterns(_FINE_TUNING_FILES), *_PAPER_FILES.split()]
    is_run = cache(lambda inner: _has_marker(os.path.join(folder, inner), _RUN_MARKERS))

    def is_ours(name: str) -> bool:
        inner, file_name = os.path.split(name)
        if os.path.basename(inner) == "submission":
            return file_name.endswith(".tsv")
        if inner.endswith("checkpoints/held-out"):
            return ownership.matches(file_name, ["fold-*.npz", "eval_results.txt"])
        return bool(_MODEL_FILE.fullmatch(name)) or (ownership.matches(file_name, patterns) and is_run(inner))

    return list(filter(is_ours, files.names_under(folder)))


def ledger_of(folder: str) -> ownership.Ledger:
    """A run that kept no ledger wrote over every file with one of its names, so those count as ours."""
    ledger = ownership.Ledger(folder, shared=[f"{INDEX_FOLDER}/*"])
    if ledger.is_new and (_has_marker(folder, _RUN_MARKERS) or _holds_runs(folder)):
        ledger.adopt(_files_of_earlier_release(folder))
    elif ledger.is_new and _has_marker(folder, {"checkpoint": b"model_checkpoint_path"}):
        ledger.adopt(name for name in files.names_in(folder) if ownership.matches(name, _ORIGINAL_BERT_FILES.split()))
    return ledger


def _holds_runs(folder: str) -> bool:
    """Whether the folder's subfolders hold runs, as they do after all GLUE tasks or an ablation."""
    subfolders = [*(data_set.name for data_set in GLUE), "bert/pretraining"]
    return any(_has_marker(os.path.join(folder, name), _RUN_MARKERS) for name in subfolders)


def replaced_by(folder: str, actions: Collection[str], fine_tunes: bool) -> list[str]:
    """Lists the folder's files that a run with these actions may overwrite."""
    performed = set(actions)
    if fine_tunes and "do_train" in performed:  # Fine-tuning evaluates even without `do_eval`.
        performed.add("do_eval")
    patterns = _patterns(performed, fine_tunes)
    return [os.path.join(folder, name) for name in files.names_in(folder) if ownership.matches(name, patterns)]
