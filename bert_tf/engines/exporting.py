"""Exports a model in a given format, or in the fastest. With examples, it compares each export to the float model."""

import os
import shutil
import tempfile
import textwrap
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from bert_tf.engines.base import Engine
from bert_tf.engines.candidates import candidates, described
from bert_tf.engines.keras_model import KerasEngine, traced
from bert_tf.engines.opening import open_export
from bert_tf.engines.scoring import model_inputs, read_problem, score_and_speed
from bert_tf.export import int8
from bert_tf.export.narrowing import HalfMatrix, narrowed
from bert_tf.export.pipeline import Servable
from bert_tf.export.writer import add_version, check_export_dir, export, format_module, latest_format, write_version
from bert_tf.inference.options import TOKENS_SIGNATURE, Exporting, Running
from bert_tf.startup import require_tensorflow_backend
from bert_tf.tasks.comparison import Measurement, report
from bert_tf.tasks.lookup import load_reader
from data_prep.io import atomic
from data_prep.io.console import InputError, counted, note, progress, warn
from data_prep.text.sequences import Features

_CALIBRATION_ROWS, _CALIBRATION_SHARE = 200, 0.2
_SECONDS_TO_CHOOSE = 1.0  # A few rows are timed again and again, since one short pass would be mostly noise.
_FEW_EXAMPLES = 100


class _Examples:
    """The rows of `eval_file`. If an export needs calibration, some rows are used for that and are never scored."""

    def __init__(self, engine: KerasEngine, options: Exporting, calibrates: bool) -> None:
        group = load_reader(engine.task).options_class
        self.problem = problem = read_problem(engine, options.eval_file, group.of(options, precision=None))
        (self.scored,) = problem.evals
        self._min_seconds = _SECONDS_TO_CHOOSE if options.fastest else 0
        self.samples: Sequence[Features] = ()
        share = min(_CALIBRATION_SHARE, _CALIBRATION_ROWS / len(self.scored.examples))
        if calibrates and (rows := problem.reader.grouping(self.scored, bars_seen=False).share(share)):
            count = f"{len(self.scored.examples):,} {problem.reader.example_name}"
            note(f"Of {count}, {len(rows):,} calibrate int8, and the others give the scores.")
            self.samples = model_inputs(problem, self.scored.part("eval", rows), engine)
            self.scored = self.scored.without(rows)
        self.float_measurement = self.measure("float32 model", engine, 4 * engine.model.count_params())

    def measure(self, name: str, engine: Engine, size: int) -> Measurement:
        score, speed = score_and_speed(self.problem, self.scored, engine, f"Scoring {name}", self._min_seconds)
        return Measurement(name, score, size / 1e6, speed)

    def measure_export(self, name: str, folder: str, stand_in: Engine | None = None) -> Measurement:
        """An export that takes no token ids is scored through `stand_in`, which runs the same layers."""
        with atomic.local_copy(folder) as local:
            sizes = {path.stat().st_ino: path.stat().st_size for path in Path(local).rglob("*") if path.is_file()}
            return self.measure(name, stand_in or open_export(local, Running()), sum(sizes.values()))

    def report(self, measurements: list[Measurement]) -> None:
        report([self.float_measurement, *measurements], self.problem.deciding_score, None)


def _servable(engine: KerasEngine, options: Exporting, examples: _Examples | None) -> Servable:
    """A SavedModel's weights are quantized or cast before it is written. Other formats have tools for that."""
    servable = engine.servable._replace(fingerprint=engine.fingerprint)
    if options.calibrates:
        if not (examples and examples.samples):
            raise InputError("`eval_file` has too few rows to calibrate int8 on some, and to score it on others.")
        return servable._replace(samples=examples.samples)
    if options.format == "saved_model" and options.quantize:
        return servable._replace(model=int8.quantized(engine.model))
    if options.format == "saved_model" and options.precision != "float32":
        halved = partial(HalfMatrix, precision=options.precision)
        return servable._replace(model=narrowed(engine.model, halved, options.precision))
    return servable


def _export_fastest(engine: KerasEngine, export_dir: str, options: Exporting) -> str:
    to_try = candidates(options, latest_format(export_dir))
    atomic.check_writable(export_dir)
    examples = _Examples(engine, options, any(candidate.calibrates for candidate in to_try))
    max_loss = examples.problem.point if options.max_loss is None else options.max_loss
    # Without the margin, a float32 export could fail a `max_loss` of 0 by its rounding.
    min_score = examples.float_measurement.score - max_loss - 1e-4 * examples.problem.point
    if (count := len(examples.scored.examples)) < _FEW_EXAMPLES:
        rows = f"{count} {examples.problem.reader.example_name}"
        warn(f"{rows} are too few to show a small loss. Use a larger `eval_file` if you can.")
    note(f"Trying {counted(len(to_try), 'export')}, which can take a few minutes each for a large model.")
    measurements = []
    best = None
    with tempfile.TemporaryDirectory(prefix="bert-tf-") as scratch:
        trial = os.path.join(scratch, "trial")
        kept = os.path.join(scratch, "kept")
        for candidate in progress("Exporting", unit=" exports", leave=False, iterable=to_try):
            shutil.rmtree(trial, ignore_errors=True)
            os.mkdir(trial)
            try:
                write_version(_servable(engine, candidate, examples), trial, candidate)
                found = examples.measure_export(described(candidate), trial)
            except (OSError, MemoryError):
                raise
            except Exception as error:  # Not every format can hold every model, and each tool has its own errors.
                cause = error.__cause__ or error
                warn(f"Leaving out {described(candidate)}: {textwrap.shorten(str(cause) or repr(cause), 200)}")
                continue
            measurements.append(found)
            if found.score >= min_score and (not best or found.records_per_second > best[1].records_per_second):
                best = candidate, found
                shutil.rmtree(kept, ignore_errors=True)
                os.rename(trial, kept)
        examples.report(measurements)
        if not best:
            raise InputError(f"No export stays within a `max_loss` of {max_loss:g}. Raise it, or allow float32.")
        candidate, found = best

        def fill(folder: str) -> str:
            for name in os.listdir(kept):
                shutil.move(os.path.join(kept, name), folder)
            return f"{found.name}, the fastest whose score falls by at most {max_loss:g}"

        return add_version(export_dir, candidate.format, fill)


def export_model(engine: KerasEngine, export_dir: str, options: Exporting) -> str:
    """Returns the new version's folder."""
    require_tensorflow_backend("Exporting")
    if options.fastest:
        return _export_fastest(engine, export_dir, options)
    check_export_dir(export_dir, options.format)
    format_module(options.format)
    examples = None if options.eval_file is None else _Examples(engine, options, options.calibrates)
    servable = _servable(engine, options, examples)
    folder = export(servable, export_dir, options)
    if examples:
        takes_ids = TOKENS_SIGNATURE in options.signature_names
        stand_in = None if takes_ids else Engine(engine.spec, partial(traced, servable))
        examples.report([examples.measure_export("this export", folder, stand_in)])
    return folder
