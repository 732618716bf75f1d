"""`Predictor`, the loaded model that predicts, evaluates, saves and exports."""

import os
import tempfile
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any, Self, cast

import numpy as np

from bert_tf import devices, launch, startup
from bert_tf.arguments import (
    Batching,
    EvaluateArguments,
    ExportArguments,
    GradeArguments,
    LoadOptions,
    ServingOptions,
    TableOptions,
    task_options,
)
from bert_tf.engines.base import Engine
from bert_tf.engines.opening import open_export
from bert_tf.inference.inputs import rows_of_columns, rows_of_inputs
from bert_tf.inference.options import Exporting, Running
from bert_tf.inference.versions import find_export
from bert_tf.keywords import keywords_of
from bert_tf.model.names import ENCODER, POOLER
from bert_tf.review.explaining import Occlusion, check_can_explain
from bert_tf.tasks.grades import Grades
from bert_tf.tasks.lookup import load_reader
from bert_tf.tasks.options import Actions, Serving
from bert_tf.tasks.pretraining.options import PreTraining
from bert_tf.tasks.reader import is_among
from bert_tf.training.options import ProgressReport
from bert_tf.training.scores import Scores, read_scores
from bert_tf.weights.folder import write_folder, write_model_files
from bert_tf.weights.heads import HEADLESS, ClassifierHead
from bert_tf.weights.sources import open_model
from bert_tf.weights.stored import StoredModel
from data_prep.datasets.texts import encode_texts
from data_prep.io import atomic, files
from data_prep.io.console import InputError, note, only_progress, progress, quietly
from data_prep.io.sources import Record
from data_prep.options import Data, PathLike, unknown_option
from data_prep.records.reader import holds_records

if TYPE_CHECKING:
    import keras

    from bert_tf.engines.keras_model import KerasEngine
    from bert_tf.model.encoder import BertEncoder

_ROWS_AT_ONCE = 256


def _keras_engine(source: StoredModel, options: Serving, quiet: bool = True) -> "KerasEngine":
    from bert_tf.engines.keras_model import KerasEngine

    with quietly(quiet):
        return KerasEngine(source, options)


def _requests(engine: Engine, rows: list[Record], many: bool) -> list[Record]:
    """Picks and checks each row's inputs. With `many`, an error names its row."""
    requests = []
    for number, row in enumerate(rows):
        try:
            requests.append(engine.request(row))
        except InputError as error:
            raise InputError(f"Row {number}: {error}" if many else str(error)) from None
    return requests


class Predictor:
    """The model that `load`, `fine_tune` and `pretrain` return. Threads may share one, and it can be pickled.

    Attributes:
        task: The model's task, such as "classification".
        labels: Its classes or tags, in the order of its probabilities.
        inputs: The name of each input that `predict` needs, and whether it takes `str` or a `list` of texts.
        optional_inputs: The same for the inputs that may be left out.
        trained_columns: The column that each input was read from in training. `predict` takes that name too.
        activation: "sigmoid" if an answer's single `score` has passed through a sigmoid, and otherwise None.
        reports_truncation: Whether an answer says that its text was truncated. Those of an older SavedModel do not.
        is_export: Whether it was opened from an export, and so cannot be trained further.
        scores: The evaluation of the run that it comes from, if any.
        history: The progress reports of the call that trained it.
    """

    __module__ = "bert_tf"  # Pickles store the module's name, so it must be the public one.

    def __init__(self, engine: Engine, scores: Scores | None = None) -> None:
        self.engine = engine
        self.task = engine.task
        self.labels = engine.labels
        self.scores = scores or {}
        self.history: list[ProgressReport] = []
        needed, possible = engine.inputs(wants_pair=False), engine.inputs(wants_pair=True)
        self.inputs: dict[str, type] = {name: list if is_list else str for name, is_list in needed.items()}
        self.optional_inputs: dict[str, type] = dict.fromkeys(possible.keys() - needed.keys(), str)
        self.trained_columns = {name: column for name, column in engine.columns.items() if name in needed}
        self.is_export = bool(engine.folder)
        self.reports_truncation = engine.marks_empty_and_truncated
        self.activation = None if self.labels else engine.spec.head_as(ClassifierHead).output or None
        self._export_options: dict[str, Any] = {}  # The options that an export was opened with.
        self._embedders: dict[str | None, Engine] = {None: engine} if engine.task == HEADLESS else {}

    @classmethod
    def open(cls, name: str, options: LoadOptions, quiet: bool = True) -> Self:
        folder = os.path.expanduser(name)
        if version := find_export(folder):
            if fixed := options.given(*ServingOptions.declared()).keys() - {"prompt_name"}:
                raise InputError(f"{folder} is an export, whose settings are fixed. Export again with `{min(fixed)}`.")
            engine = open_export(version, options)
            if options.prompt_name is not None and engine.task != HEADLESS:
                raise InputError(f"{folder} is an export for {engine.task}. Export again with `prompt_name`.")
            predictor = cls(engine if options.prompt_name is None else engine.with_prompt(options.prompt_name))
            predictor._export_options = options.given(*Running.declared(), "prompt_name")
            return predictor
        if export_only := options.given(*Running.declared()):
            raise InputError(f"`{next(iter(export_only))}` is for an ONNX or LiteRT export, which {name} is not.")
        startup.import_tensorflow()
        devices.warn_of_unusable_gpu()
        source = open_model(name, options)
        engine = _keras_engine(source, options, quiet)
        keeps_head = options.labels is None and engine.spec.head.task == source.spec.head.task
        return cls(engine, read_scores(folder) if keeps_head else {})

    @classmethod
    def of_stored(cls, model: StoredModel, options: Serving) -> Self:
        return cls(_keras_engine(model, options))

    def __getstate__(self) -> dict[str, Any]:
        """A pickle holds the files of a model folder or an export, whose formats later versions still open."""
        with tempfile.TemporaryDirectory(prefix="bert-tf-") as scratch:
            if self.engine.folder:
                folder = self.engine.folder
                if not find_export(folder):
                    raise InputError(f"{folder} is gone, and an export is pickled from its files. Load it anew.")
            else:
                folder = scratch
                model = self.stored()
                write_model_files(folder, model.spec, model.tensors)
            contents = {name: files.read_bytes(os.path.join(folder, name)) for name in files.names_under(folder)}
        return {"files": contents, "scores": self.scores, "history": self.history, "options": self._export_options}

    def __setstate__(self, state: dict[str, Any]) -> None:
        scratch = tempfile.TemporaryDirectory(prefix="bert-tf-")
        for name, content in state["files"].items():
            atomic.write_bytes(os.path.join(scratch.name, name), content, durable=False)
        with startup.quiet_loggers():
            vars(self).update(vars(self.open(scratch.name, LoadOptions(**state["options"]))))
        self.scores, self.history = state["scores"], state["history"]
        if self.engine.folder:
            self._scratch = scratch  # An export needs its files for as long as it may be pickled again.
        else:
            scratch.cleanup()

    def __repr__(self) -> str:
        return f"Predictor(task={self.task!r}, labels={self.labels}, scores={self.scores})"

    def _repr_html_(self) -> str:
        from bert_tf.report.page import short_form

        return short_form(self.task, self.labels, self.scores, self.history)

    @startup.quiet_loggers()
    def predict(self, inputs: Any = None, /, *, batch_size: int | None = None, **columns: Any) -> Any:
        """Returns a dict of outputs for one example, and a list of them for many.

        Args:
            inputs: A text, a dict, a list of either, or a data frame. Keys that are not inputs are ignored.
            batch_size: Sequences that the model reads at once. Default: what suits its runtime.
            columns: The inputs by name, in place of `inputs`. Each is a single value or a list.

        Example:
            model.predict(["A fine film.", "Dull."])
            model.predict(question="Where is it?", context="It is in Oslo.")
        """
        batch_size = Batching(batch_size=batch_size).batch_size
        if (inputs is None) == (not columns):
            raise InputError("Give predict its inputs either by name or as one argument.")
        taken = self.engine.inputs("text_pair" in columns)
        lists = [name for name, is_list in taken.items() if is_list]
        if unknown := columns.keys() - {"text_pair", *taken}:
            raise InputError(f'This {self.task} model takes no "{min(unknown)}", only: {", ".join(taken)}.')
        rows, many = (
            rows_of_columns(columns, lists) if columns else rows_of_inputs(inputs, self.engine.columns_for, lists)
        )
        answers = self.engine.answer(_requests(self.engine, rows, many), batch_size)
        return answers if many else answers[0]

    @startup.quiet_loggers()
    def embed(self, texts: str | Iterable[str], prompt_name: str | None = None) -> np.ndarray:
        """Returns a float32 vector for each text, [texts, size], from any model. One text alone gives [size].

        Args:
            texts: One text, or many.
            prompt_name: Which of a sentence-transformers model's prompts goes before each text.

        Example:
            cosine = model.embed("A fine film.") @ model.embed("A good movie.")  # If the model normalizes.
        """
        engine = self._embedder(prompt_name)
        rows, many = rows_of_inputs(texts, engine.columns_for, ())
        answers = engine.answer(_requests(engine, rows or [{"text": ""}], many))
        vectors = np.array([answer["embedding"] for answer in answers], np.float32)[: len(rows)]
        return vectors if many else vectors[0]

    def embedder(self) -> "Predictor":
        """Returns the model whose answers are the vectors of `embed`. A sentence encoder returns itself."""
        return self if self.task == HEADLESS else Predictor(self._embedder(None))

    def tokenize(
        self, texts: str | Iterable[str], text_pair: str | Iterable[str] | None = None
    ) -> dict[str, np.ndarray]:
        """Returns `input_ids`, `input_mask` and `segment_ids`, each int32 [texts, longest length], for `encoder()`.

        Args:
            texts: One text, or many.
            text_pair: A second text for each, or one for all.

        Example:
            model.encoder()(model.tokenize(["A fine film."]))["pooled_output"]
        """
        spec = self.engine.spec
        if hasattr(texts, "keys") and not hasattr(texts, "dtype"):  # Iterating would give its column names.
            raise InputError("tokenize takes texts, not a table. Pass one of its columns.")
        rows, _ = rows_of_columns({"text": texts, "text_pair": "" if text_pair is None else text_pair}, ())
        for number, row in enumerate(rows):
            if not all(isinstance(value, str) for value in row.values()):
                raise InputError(f"Entry {number} of the texts is not text.")
        pairs = [(row["text"], row["text_pair"]) for row in rows]
        features = encode_texts(pairs, self.engine.tokenizer, spec.text.max_seq_length or 0, Counter())
        width = features["input_mask"].sum(axis=1).max(initial=0)
        return {name: values[:, :width].astype(np.int32) for name, values in features.items()}

    @keywords_of(EvaluateArguments, eval_file="data", do_train="fine_tune")
    def evaluate(self, data: Data, **options: Any) -> Scores:
        """Scores the model, under the keys that `fine_tune` uses.

        Args:
            data: A path, a data frame or an iterable of dicts. For a pre-trained model, also a path of records.

        Example:
            model.evaluate("test.csv")["eval_accuracy"]
        """
        if "batch_size" in options:
            raise unknown_option("batch_size", ["eval_batch_size"])
        if self.engine.folder:
            from bert_tf.engines.evaluating import export_scores

            return export_scores(self.engine, data, load_reader(self.task).options_class(**options))
        if (options.get("calibrate") or options.get("min_precision")) and not options.get("output_dir"):
            raise InputError("Calibrating makes a new model. Add an `output_dir` to write it to, and load that.")
        with only_progress():
            model = self.stored()
            if isinstance(data, str | os.PathLike) and holds_records(os.fspath(data), "eval_file"):
                return launch.run_pretraining(
                    PreTraining(init_checkpoint=model, input_file=data, do_eval=True, **options)
                ).scores
            actions = Actions(init_checkpoint=model, eval_file=data, do_eval=True)
            return launch.run_task(self.task, actions, load_reader(self.task).options_class(**options)).scores

    @keywords_of(GradeArguments)
    def grade(self, data: Data, **options: Any) -> Grades:
        """Returns each labelled row with the model's answer. A label that the model lacks counts as a wrong answer.

        Args:
            data: A path, a data frame or an iterable of dicts.

        Example:
            wrong = [row for row in model.grade("test.csv").rows if row["credit"] < 1]
        """
        from bert_tf.engines.evaluating import grades_of

        given = TableOptions(**options).given(*TableOptions.declared())
        return grades_of(self.engine, data, task_options(self.task, given))

    @startup.quiet_loggers()
    def select(self, texts: Any, count: int = 100, *, answers: Sequence[Record] | None = None) -> list[int]:
        """Returns the indices of the texts that are most worth labelling, the best first.

        It leaves out near copies, empty texts, and those that the model is known to have been trained on.

        Args:
            texts: Many examples, in any form that `predict` takes.
            count: The most indices to return.
            answers: The result of `predict` for these texts, if you have it already.

        Example:
            to_label = [texts[row] for row in model.select(texts, 100)]
        """
        from bert_tf.review.selecting import Count, most_uncertain  # scikit-learn is slow to import.

        count = Count(count=count).count
        requests = self._requests_of(texts, "select", wants_many=True)
        if answers is None:
            answers = self._answers_with_progress(requests)
        is_training_row = is_among(self.engine.spec.trained_rows)
        is_trained_on = [
            is_training_row([each for each in request.values() if isinstance(each, str)]) for request in requests
        ]
        return most_uncertain(requests, answers, count, is_trained_on)

    @startup.quiet_loggers()
    def explain(self, text: str | Record, label: str | None = None) -> list[Record]:
        """Weighs each word's contribution to an answer, and returns its `text`, `start`, `end` and `weight`.

        The weight is how far the answer's log-odds, or its number, would fall without the word.

        Args:
            text: One example, in any form that `predict` takes. If it has several inputs, each word names its `input`.
            label: The label to explain. Default: the likeliest.

        Example:
            max(model.explain("A fine film."), key=lambda word: word["weight"])
        """
        check_can_explain(self.task, self.labels, label)
        occlusion = Occlusion(*self._requests_of(text, "explain", wants_many=False))
        return occlusion.word_weights(self._answers_with_progress(occlusion.variants), self.labels, label)

    def _requests_of(self, inputs: Any, method: str, wants_many: bool) -> list[Record]:
        lists = [name for name, kind in self.inputs.items() if kind is list]
        rows, many = rows_of_inputs(inputs, self.engine.columns_for, lists)
        if many != wants_many:
            raise InputError(f"{method} takes {'a list or a data frame of examples' if wants_many else 'one example'}.")
        return _requests(self.engine, rows, many)

    def _answers_with_progress(self, requests: list[Record]) -> list[Record]:
        answers: list[Record] = []
        with progress("Predicting", len(requests), " examples", leave=False) as bar:
            for at in range(0, len(requests), _ROWS_AT_ONCE):
                answers += self.engine.answer(requests[at : at + _ROWS_AT_ONCE])
                bar.update(len(answers) - at)
        return answers

    def encoder(
        self,
        *,
        with_pooler: bool | None = None,
        skip_padding: bool | None = None,
        trainable: bool = True,
        name: str | None = None,
        dtype: "str | keras.DTypePolicy | None" = None,
        **layer_options: object,
    ) -> "BertEncoder":
        """Returns a new `BertEncoder` with this model's weights, for your own Keras model.

        Args:
            with_pooler: Whether it gives `pooled_output`. Default: if the model has a pooler.
            skip_padding: Pass False to compile with XLA.
            trainable, name, dtype, layer_options: As for any Keras layer.

        Example:
            outputs = model.encoder(trainable=False)(model.tokenize(["A fine film."]))
        """
        stored = self.stored()
        from bert_tf.model.encoder import BertEncoder
        from bert_tf.weights.transfer import assign_tensors

        has_pooler = f"{POOLER}dense.weight" in stored.tensors
        if with_pooler and not has_pooler:
            raise InputError("This model has no pooler. Leave out with_pooler.")
        encoder = BertEncoder(
            stored.spec.config,
            with_pooler=has_pooler if with_pooler is None else with_pooler,
            skip_padding=skip_padding,
            **{"trainable": trainable, "name": name, "dtype": dtype, **layer_options},
        )
        assign_tensors(encoder, {name.removeprefix(f"{ENCODER}."): tensor for name, tensor in stored.tensors.items()})
        return encoder

    def save(self, folder: PathLike) -> None:
        """Writes a model folder, which `load` and `transformers` open.

        Args:
            folder: It must be new or empty.

        Example:
            model.save("reviews")
        """
        folder = os.path.expanduser(folder)
        if atomic.is_taken(folder):
            raise InputError(f"{folder} already exists and is not empty. Choose a new folder.")
        model = self.stored()
        write_folder(folder, model.spec, model.tensors)
        note(f"Wrote {folder}.")

    @keywords_of(ExportArguments)
    def export(self, export_dir: PathLike, **options: Any) -> str:
        """Writes an export for TF Serving, ONNX Runtime, OpenVINO or LiteRT, and returns its path.

        Args:
            export_dir: The folder that gets the export as its next numbered version.

        Example:
            model.export("export", fastest=True, eval_file="test.csv", max_loss=0.01)
        """
        engine = self._live_engine
        from bert_tf.engines.exporting import export_model

        return export_model(engine, os.path.expanduser(export_dir), Exporting(**options))

    def stored(self) -> StoredModel:
        """Returns the weights, with the settings that they are served with."""
        return self._live_engine.stored()

    @property
    def _live_engine(self) -> "KerasEngine":
        if self.engine.folder:
            raise InputError("An export holds no Keras layers. Load the model folder instead.")
        return cast("KerasEngine", self.engine)

    def _embedder(self, prompt_name: str | None) -> Engine:
        if None not in self._embedders:
            if self.engine.folder:
                raise InputError(
                    f"An export for {self.task} gives no vectors. Export the model with `task={HEADLESS}`."
                )
            self._embedders[None] = _keras_engine(self.stored(), Serving(task=HEADLESS))
        if prompt_name is not None and prompt_name not in self._embedders:
            self._embedders[prompt_name] = self._embedders[None].with_prompt(prompt_name)
        return self._embedders[prompt_name]
