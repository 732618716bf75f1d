"""Runs a trainer, and saves or reads the run's finished model."""

from typing import NamedTuple

from bert_tf.report.curves import Curves, training_charts
from bert_tf.report.drawing import save_charts
from bert_tf.training.loop import Trainer
from bert_tf.training.run import Run
from bert_tf.training.scores import Scores
from bert_tf.weights.folder import read_folder, write_config, write_folder
from bert_tf.weights.stored import StoredModel
from data_prep.io.console import note


class Result(NamedTuple):
    model: StoredModel
    scores: Scores


def train(run: Run, trainer: Trainer) -> int:
    """Leaves the trained weights in the trainer's model, and returns their step."""
    state = trainer.run()
    plan = trainer.plan
    if run.writes_reports:
        charts = training_charts(Curves(state.losses, state.evaluations), plan.headline, plan.plateau)
        save_charts(charts, run.path("curves.png"))
    if state.best_step and run.cluster.is_chief:
        note(f"Step {state.best_step:,} is the best by {plan.headline}.")
    return state.best_step or state.step


def finished_model(run: Run) -> StoredModel | None:
    """Returns the run's model if it is already trained and saved. Every process gets the same answer."""
    finished = run.finished
    run.cluster.barrier()
    if not finished:
        return None
    note(f"Training has already finished. The model is in {run.model_folder}.")
    return read_folder(run.model_folder)


def save(run: Run, model: StoredModel, has_new_weights: bool = True) -> None:
    """This is the only place where a run writes its model folder."""
    if run.cluster.is_chief:
        if has_new_weights or not run.finished:
            write_folder(run.model_folder, model.spec, model.tensors)
        else:
            write_config(run.model_folder, model.spec)
    if run.writes_reports:
        note(f"Saved the model of step {model.spec.global_step:,} in {run.model_folder}.")
    run.cluster.barrier()
