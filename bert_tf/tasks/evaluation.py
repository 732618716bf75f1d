"""A problem's records, and a model's outputs on them."""

import os
from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np

from bert_tf.tasks.distillation import Teacher
from bert_tf.tasks.overview import vocabulary_lack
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


def write_split(run: Run, problem: Problem, split: Split, teacher: Teacher | None = None) -> Examples:
    spec, path = problem.spec, run.path(f"{split.name}.tf_record")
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
        if split.role != "predict" and (lack := vocabulary_lack(problem.reader, split, problem.tokenizer)):
            warn(f"{split.name}: {lack}. Choose a model that can read such text.")
    run.cluster.barrier()
    return Examples(run.open_records([path]), spec.config).prepared_by(problem.prepare)


def write_splits(run: Run, problem: Problem, teacher: Teacher | None = None) -> Records:
    """`train.tf_record` and its kin, reused while the examples, the settings and the code stay the same."""
    splits = dict.fromkeys([*problem.train, *problem.choosing, *problem.evals, *problem.predicts])
    return {split: write_split(run, problem, split, teacher if split in problem.train else None) for split in splits}


class Evaluator:
    """Keeps each split's outputs until it is told that the weights have changed."""

    def __init__(self, cluster: Cluster, problem: Problem, model: Any, records: Records) -> None:
        self.problem, self.model, self.records = problem, model, records
        self._inference = Inference(cluster, model, lambda *both: self.problem.collect(*both), on_host=True)
        self._outputs: dict[Split, Features] = {}

    def warm_up(self) -> None:
        self._inference(self.records[self.problem.evals[0]], self.problem.options.eval_batch_size, "", max_batches=1)

    def forget(self) -> None:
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
        for adapter in self.model.adapters.by_kernel.values():  # A stored model's kernels have them merged in.
            adapter.up.assign(np.zeros(adapter.up.shape, np.float32))
        assign_tensors(self.model, rescaled(model.tensors, model.spec.head, self.model.head))
        self.problem = self.problem.for_model(model.spec)
        self.forget()

    def remember(self, split: Split, outputs: Features) -> None:
        self._outputs[split] = outputs

    def scores(self, are_final: bool = False) -> Scores:
        """Those that are not final may choose a setting, and come from the rows that are set aside for that."""
        problem, scores = self.problem, {}
        for split in problem.evals if are_final else problem.choosing or problem.evals:
            score = problem.final_scores if are_final else problem.score
            for name, value in score(split, self.outputs(split)).items():
                if not split.variant:
                    scores[name] = value
                elif name.startswith("eval_"):
                    scores[name.replace("eval_", f"eval_{split.variant}_")] = value
        return scores

    def fresh_scores(self) -> Scores:
        self.forget()
        return self.scores()

    def evaluation_of(self, split: Split) -> Evaluation:
        """Of some rows that have no records of their own."""
        rows = RowsInMemory(self.problem.features(split, Counter()), self.problem.prepare)
        return Evaluation(split, self._inference(rows, self.problem.options.eval_batch_size, "Evaluating"))
