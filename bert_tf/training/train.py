"""A run from its first weights to the model that it leaves."""

import dataclasses
from typing import NamedTuple

from bert_tf.model.heads import TaskModel
from bert_tf.training.loop import Plan, Trainer
from bert_tf.training.reports import plot_curves
from bert_tf.training.run import Run
from bert_tf.training.scores import Scores
from bert_tf.weights.folder import read_folder, write_folder
from bert_tf.weights.stored import Arrays, ModelSpec, StoredModel
from bert_tf.weights.transfer import assign_tensors, tensors_of
from data_prep.io.console import note


class Result(NamedTuple):
    model: StoredModel
    scores: Scores


def train(run: Run, spec: ModelSpec, model: TaskModel, plan: Plan, untrained: Arrays) -> ModelSpec:
    """Leaves the trained weights in `model` and in the model folder, and returns what describes them.

    The folder also gets the `untrained` weights, which the model does not have.
    """
    finished = run.finished
    run.cluster.barrier()
    if finished:
        note(f"Training has already finished. The model is in {run.model_folder}.")
        stored = read_folder(run.model_folder)
        assign_tensors(model, stored.tensors)
        return stored.spec
    state = Trainer(run, spec, model, plan).run()
    spec = dataclasses.replace(spec, global_step=state.best_step or state.step)
    if run.cluster.is_chief:
        if run.writes_reports:
            plot_curves(run.path("curves.png"), state, plan.headline, plan.plateau)
        write_folder(run.model_folder, spec, untrained | tensors_of(model))
    if run.writes_reports:
        best = f", the best by {plan.headline}" if state.best_step else ""
        note(f"Saved the model of step {spec.global_step:,}{best} in {run.model_folder}.")
    run.cluster.barrier()
    return spec
