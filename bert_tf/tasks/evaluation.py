"""Writes a problem's splits as TFRecords, and runs a model on them."""

import os
from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np

from bert_tf.tasks.distillation import Teacher
from bert_tf.tasks.overview import describe_unknown_tokens
from bert_tf.tasks.problem import Evaluation, Problem
from bert_tf.tasks.reader import Split
from bert_tf.training.batches import Examples
from bert_tf.training.cluster import Cluster
from bert_tf.training.inference import Inference, RowsInMemory
from bert_tf.training.run import Run
from bert_tf.training.scores import Scores
from bert_tf.weights.scale import rescaled
from bert_tf.weights.stored import StoredModel
from bert_tf.weights.transfer import assign_tensors
from data_prep.code_version import code_version
from data_prep.io.console import counted, note, progress, warn
from data_prep.records.manifest import finished_manifest
from data_prep.records.writer import encode_blocks, write_records
from data_prep.text.sequences import Features

Records = dict[Split, Examples]


def _warn_of_unknown_tokens(problem: Problem, split: Split) -> None:
    if split in problem.train:
        unknown = problem.unknown_training_tokens
    else:
        unknown = describe_unknown_tokens(problem.reader, split, problem.tokenizer)
    if unknown:
        warn(f"{split.name}: {unknown}. Choose a model that can read such text.")


def write_split(run: Run, problem: Problem, split: Split, teacher: Teacher | None = None) -> Examples:
    spec = problem.spec
    path = run.path(f"{split.name}.tf_record")
    vocab = spec.required_vocab()
    inputs = split.digest, vocab.sha256, spec.do_lower_case, spec.head.labels, problem.record_settings
    fingerprint = repr(
        (code_version(Path(__file__).parent), *inputs, problem.length_of(split), teacher and teacher.settings)
    )
    if run.cluster.is_chief:
        manifest = finished_manifest(path, fingerprint)
        if manifest is None:
            counts: Counter[str] = Counter()
            about = {"fingerprint": fingerprint, "vocab_sha256": vocab.sha256, "counts": counts}
            features = teacher.features(counts) if teacher else problem.features(split, counts)
            with progress(
                f"Writing {os.path.basename(path)}", None, " slabs", bool(teacher), iterable=features
            ) as slabs:
                manifest = write_records(path, map(encode_blocks, slabs), about)
        counts = Counter(manifest.about["counts"])
        cut = f", {counts['truncated'] / counts['sequences']:.1%} truncated" if counts["truncated"] else ""
        note(
            f"{split.name}: {counted(manifest.num_records, 'record')} of up to {problem.length_of(split)} tokens{cut}."
        )
        if counts["truncated"] > 0.25 * counts["sequences"] and split.role == "train":
            warn(f"Much of the text is never read. {problem.advice_on_truncation()}")
        if split.role != "predict":
            _warn_of_unknown_tokens(problem, split)
    run.cluster.barrier()
    return Examples(run.open_records([path]), spec.config).prepared_by(problem.prepare)


def write_splits(run: Run, problem: Problem, teacher: Teacher | None = None) -> Records:
    """Writes a TFRecord file for each split, or reuses it if the examples, settings and code are the same."""
    splits = dict.fromkeys([*problem.train, *problem.choosing, *problem.evals, *problem.predicts])
    return {split: write_split(run, problem, split, teacher if split in problem.train else None) for split in splits}


class Evaluator:
    """Runs a model on a problem's splits. It caches the outputs, so call `clear_outputs` when the weights change."""

    def __init__(self, cluster: Cluster, problem: Problem, model: Any, records: Records) -> None:
        self.problem = problem
        self.model = model
        self.records = records
        # The lambda looks `self.problem` up at each call, since `adopt` replaces it.
        self._inference = Inference(cluster, model, lambda *both: self.problem.collect(*both), on_host=True)
        self._outputs: dict[Split, Features] = {}

    def warm_up(self) -> None:
        self._inference(self.records[self.problem.evals[0]], self.problem.options.eval_batch_size, "", max_batches=1)

    def clear_outputs(self) -> None:
        self._outputs.clear()

    def outputs(self, split: Split) -> Features:
        if split not in self._outputs:
            options = self.problem.options
            if split in self.problem.predicts:
                self._outputs[split] = self._inference(self.records[split], options.predict_batch_size, "Predicting")
            else:
                self._outputs[split] = self._inference(self.records[split], options.eval_batch_size, "Evaluating")
        return self._outputs[split]

    def evaluation(self, split: Split) -> Evaluation:
        return Evaluation(split, self.outputs(split))

    def adopt(self, model: StoredModel) -> None:
        """Takes over a stored model's weights and settings."""
        for adapter in self.model.adapters.by_kernel.values():  # A stored model's kernels already include the adapters.
            adapter.up.assign(np.zeros(adapter.up.shape, np.float32))
        assign_tensors(self.model, rescaled(model.tensors, model.spec.head, self.model.head))
        self.problem = self.problem.for_model(model.spec)
        self.clear_outputs()

    def set_outputs(self, split: Split, outputs: Features) -> None:
        self._outputs[split] = outputs

    def scores(self, are_final: bool = False) -> Scores:
        """Scores that are not final may choose a setting, so they come from the `choosing` rows if there are any."""
        problem = self.problem
        splits = problem.evals if are_final else (problem.choosing or problem.evals)
        score = problem.final_scores if are_final else problem.score
        scores = {}
        for split in splits:
            for name, value in score(split, self.outputs(split)).items():
                if not split.variant:
                    scores[name] = value
                elif name.startswith("eval_"):
                    scores[name.replace("eval_", f"eval_{split.variant}_")] = value
        return scores

    def fresh_scores(self) -> Scores:
        self.clear_outputs()
        return self.scores()

    def evaluation_of(self, split: Split) -> Evaluation:
        """Runs the model on a split that has no TFRecord file. The outputs are not cached."""
        rows = RowsInMemory(self.problem.features(split, Counter()), self.problem.prepare)
        return Evaluation(split, self._inference(rows, self.problem.options.eval_batch_size, "Evaluating"))
