"""Exports a model, and with evaluation data, sets the export beside the float model."""

import os
from functools import partial

from bert_tf import launch
from bert_tf.engines.keras_model import KerasEngine
from bert_tf.export import int8
from bert_tf.export.formats.ids import as_model
from bert_tf.export.narrowing import HalfMatrix, narrowed
from bert_tf.export.writer import check_export_dir, export, format_module
from bert_tf.inference.options import Exporting
from bert_tf.inference.runtimes import open_runtime
from bert_tf.inference.versions import read_description
from bert_tf.startup import require_tensorflow_backend
from bert_tf.tasks.classification.settings import ClassifierSettings
from bert_tf.tasks.comparison import measure, report
from bert_tf.tasks.evaluation import Evaluator, write_splits
from bert_tf.tasks.loading import load_task
from bert_tf.tasks.lookup import load_reader
from bert_tf.tasks.options import Actions
from bert_tf.tasks.problem import Problem
from bert_tf.weights.stored import IN_MEMORY, StoredModel
from data_prep.io import atomic, files
from data_prep.io.console import InputError, quietly

_EVAL_BATCH_SIZE = 32


def _problem(engine: KerasEngine, options: Exporting) -> Problem:
    spec, task = engine.spec, load_task(engine.spec.head.task)
    if spec.settings(ClassifierSettings).long_texts == "windows" and options.format != "saved_model":
        raise InputError("A model that pools windows is scored only as a SavedModel. Leave out `eval_file`.")
    model = StoredModel(spec.with_text(text_pair=None) if engine.takes_either else spec, {}, IN_MEMORY)
    group = load_reader(spec.head.task).options_class
    settings = group.of(
        options, precision=None, eval_batch_size=_EVAL_BATCH_SIZE, distribution_strategy="default", xla=False
    )
    actions = Actions(eval_file=options.eval_file, do_eval=True)
    return task.problem(spec.head.task, model, actions, settings).load()


def export_model(engine: KerasEngine, export_dir: str, options: Exporting) -> str:
    """Returns the new version's folder."""
    require_tensorflow_backend("Exporting")
    check_export_dir(export_dir, options.format)
    format_module(options.format)
    problem = None if options.eval_file is None else _problem(engine, options)
    in_tensorflow = options.format == "saved_model"
    servable = engine.servable
    if in_tensorflow and options.quantize:
        servable = servable._replace(model=int8.quantized(engine.model))
    elif in_tensorflow and options.precision != "float32":
        halved = partial(HalfMatrix, precision=options.precision)
        servable = servable._replace(model=narrowed(engine.model, halved, options.precision))
    folder = export(servable, export_dir, options)
    if problem is None:
        return folder
    with launch.start_run(problem.options, None) as run, atomic.local_copy(folder) as local:
        with quietly():
            records = write_splits(run, problem)
        size = sum(files.size(os.path.join(local, name)) for name in files.names_under(local))
        rivals = {
            "float32 model": (engine.model, 4 * engine.model.count_params()),
            "this export": (
                servable.model
                if in_tensorflow
                else as_model(open_runtime(local, options.format, read_description(local)).run, servable),
                size,
            ),
        }
        found = [measure(name, Evaluator(run.cluster, problem, m, records), n) for name, (m, n) in rivals.items()]
    report(found, problem.deciding_score, None)
    return folder
