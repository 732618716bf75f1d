"""Starts TensorFlow, the devices and a run, for the library and the commands alike."""

import contextlib
import os
import tempfile
from collections.abc import Iterator, Sequence
from functools import partial
from typing import TYPE_CHECKING, TypeVar

from bert_tf import devices, startup
from bert_tf.inference.options import Exporting
from bert_tf.tasks.grades import Grades
from bert_tf.tasks.lookup import load_problem
from bert_tf.tasks.options import Actions, FineTuning, Serving
from bert_tf.tasks.pretraining.options import PreTraining
from bert_tf.training.options import Callback, Devices, Hardware
from bert_tf.weights.heads import stored_name
from bert_tf.weights.locate import CHECKPOINTS_FOLDER, MODEL_FOLDER
from bert_tf.weights.sources import open_model
from bert_tf.weights.stored import StoredModel
from data_prep.io import atomic
from data_prep.io.console import InputError, quietly

if TYPE_CHECKING:
    from bert_tf.training.cluster import Cluster
    from bert_tf.training.run import Run
    from bert_tf.training.train import Result

F = TypeVar("F", bound=FineTuning)


def start_tensorflow(options: Devices) -> None:
    if options.on_tpu:
        devices.prepare_tpu(options.tpu_name or options.master)
    startup.import_tensorflow()
    startup.require_tensorflow_backend("Training or evaluating")


def start_cluster(options: Devices) -> "Cluster":
    start_tensorflow(options)
    from bert_tf.training.cluster import Cluster

    cluster = Cluster(Hardware.of(options))
    cluster.announce()
    return cluster


def _check_export_dir(run: "Run", export_dir: str) -> None:
    from bert_tf.export.writer import check_export_dir

    parts = os.path.relpath(os.path.realpath(export_dir), os.path.realpath(run.folder)).split(os.sep)
    if set(parts) <= {".", ".."} or parts[0] in (MODEL_FOLDER, CHECKPOINTS_FOLDER):
        raise InputError("`export_dir` must hold only version folders. Choose one such as OUTPUT_DIR/export.")
    check_export_dir(export_dir)
    if run.cluster.is_chief:
        atomic.check_writable(export_dir)


@contextlib.contextmanager
def start_run(
    options: Devices, output_dir: str | None, *export_dirs: str | None, callbacks: Sequence[Callback] = ()
) -> Iterator["Run"]:
    """Starts the devices, and yields a run that holds the lock on `output_dir`, or on a temporary folder."""
    cluster = start_cluster(options)
    from bert_tf.training.run import Run

    if cluster.is_multi_worker and not output_dir:
        raise InputError("Several workers need an `output_dir` that they all share.")
    with contextlib.nullcontext(output_dir) if output_dir else tempfile.TemporaryDirectory(prefix="bert-tf-") as folder:
        run = Run(folder, cluster, is_temporary=not output_dir, callbacks=callbacks)
        for export_dir in filter(None, export_dirs):
            _check_export_dir(run, export_dir)
        with run.locked(), cluster.explaining_faults():
            yield run


def export_if_asked(run: "Run", model: StoredModel, export_dir: str | None) -> None:
    if export_dir and run.cluster.is_chief:
        from bert_tf.engines.keras_model import KerasEngine
        from bert_tf.export.writer import export

        with quietly():
            engine = KerasEngine(model, Serving())
        export(engine.servable._replace(fingerprint=engine.fingerprint), export_dir, Exporting())


def open_source(run: "Run", actions: Actions, options: FineTuning) -> StoredModel:
    from bert_tf.training.named_model import model_to_use

    source = model_to_use(run.folder, actions.init_checkpoint, actions.do_train, partial(open_model, options=options))
    if not actions.do_train:
        source.check_may_answer()
    return source


def with_stored_precision(options: F, actions: Actions) -> F:
    """A run resumes in the precision that it began with, unless another is given."""
    if not (actions.do_train and options.output_dir) or options.given("precision"):
        return options
    start_tensorflow(options)
    from bert_tf.training.settings import read_settings

    stored = (read_settings(options.output_dir) or {}).get("precision", options.precision)
    return options if stored == options.precision else options.changed(precision=stored)


def run_task(task: str, actions: Actions, options: FineTuning, callbacks: Sequence[Callback] = ()) -> "Result":
    options = with_stored_precision(options, actions)
    with start_run(options, options.output_dir, options.export_dir, callbacks=callbacks) as run:
        from bert_tf.tasks.finetuning import solve

        problem = load_problem(task)(stored_name(task), open_source(run, actions, options), actions, options)
        result = solve(run, problem)
        export_if_asked(run, result.model, options.export_dir)
        return result


def run_cross_validation(task: str, actions: Actions, options: FineTuning) -> Grades:
    with start_run(options, None) as run:
        from bert_tf.tasks.cross_validation import cross_validate

        source = open_source(run, actions, options)
        options = options.changed(eval_fraction=0)
        return cross_validate(run, load_problem(task)(stored_name(task), source, actions, options))


def run_pretraining(options: PreTraining, callbacks: Sequence[Callback] = ()) -> "Result":
    options.require("input_file")
    with start_run(options, options.output_dir, options.export_dir, callbacks=callbacks) as run:
        from bert_tf.tasks.pretraining.flow import pretrain

        result = pretrain(run, options)
        export_if_asked(run, result.model, options.export_dir)
        return result
