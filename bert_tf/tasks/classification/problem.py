"""Classification or regression on the user's own table."""

import dataclasses
import statistics
from collections.abc import Callable, Sequence
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from bert_tf.inference.answerer import stacked
from bert_tf.report.content import Section
from bert_tf.tasks.classification import calibration
from bert_tf.tasks.classification.answer_tables import write_answers, write_mistakes
from bert_tf.tasks.classification.answerer import ClassAnswerer
from bert_tf.tasks.classification.common import Classification
from bert_tf.tasks.classification.familiarity import principal_directions, threshold_of
from bert_tf.tasks.classification.findings import predicted_in
from bert_tf.tasks.classification.label_names import sentence_spec
from bert_tf.tasks.classification.metrics import interval
from bert_tf.tasks.classification.options import ClassificationOptions
from bert_tf.tasks.classification.reader import TableReader
from bert_tf.tasks.classification.settings import ClassifierSettings
from bert_tf.tasks.classification.stacking import stacked_logits
from bert_tf.tasks.classification.targets import (
    Categorical,
    Classes,
    Numeric,
    SeveralLabels,
    target_of,
)
from bert_tf.tasks.classification.word_weights import word_weights
from bert_tf.tasks.problem import Evaluate, Evaluation, in_rows_of
from bert_tf.tasks.reader import Split
from bert_tf.tasks.recipe import HEAD_ROWS, Workload
from bert_tf.training.objective import Objective
from bert_tf.training.scores import Scores
from bert_tf.weights.familiarity import Familiarity, similarity
from bert_tf.weights.heads import ClassifierHead, SentenceClassifierHead, SentenceHead, classifier_on
from bert_tf.weights.stored import Arrays, ModelSpec, StoredModel
from data_prep.datasets.cells import class_key
from data_prep.datasets.holding_out import rows_of_groups
from data_prep.datasets.user_data import ColumnNames
from data_prep.io.console import InputError, note, warn
from data_prep.text.sequences import Features

if TYPE_CHECKING:
    from bert_tf.model.heads import TaskModel
    from bert_tf.training.cluster import Cluster

_FEW_ROWS, _FEWEST_TO_FIT = 500, 10


class TableClassification(Classification):
    options: ClassificationOptions
    reader: TableReader

    @property
    def reads_pairs(self) -> bool:
        return self.reader.columns.text_pair_column is not None

    @property
    def _is_single_text(self) -> bool:
        return not (self.reads_pairs or self.reader.joined_columns)

    def refined(self, work: Workload) -> Workload:
        head, target = self.source.spec.head, self.reader.target
        known = set(map(class_key, head.labels)) & set(map(class_key, target.names))
        # A sentence vector's head has large weights, beside which a new label's random ones would never catch up.
        is_enough = (
            len(known) == len(target.names) if isinstance(head, SentenceHead) else 2 * len(known) > len(target.names)
        )
        is_same_kind = head.task == self.task and self.source.spec.head_as(ClassifierHead).output == target.output
        return work._replace(
            is_single_text=not self.reads_pairs,
            can_keep_tail=self._is_single_text,
            has_trained_head=is_same_kind and is_enough and isinstance(target, Categorical),
        )

    @cached_property
    def _training_labels(self) -> np.ndarray:
        return self.reader.target.encoded([example.label for example in self.train[0].examples])

    def _with_new_head(self, spec: ModelSpec) -> ModelSpec:
        """It reads a sentence vector where the recipe fits it first, or where the source's classifier does."""
        target, encoder = self.reader.target, self.source.spec
        goes_on = isinstance(encoder.head, SentenceClassifierHead) and not self.options.bilstm_layers
        if self.recipe.fits_head or goes_on:
            encoder = sentence_spec(self.source) if self.recipe.fits_head else encoder
            spec = dataclasses.replace(spec, head=classifier_on(encoder.head_as(SentenceHead), target.names))
            spec = spec.with_text(prompts=encoder.text.prompts, prompt_name=encoder.text.prompt_name)
        spec = spec.with_text(text_columns=self.reader.joined_columns)
        spec = spec.with_settings(ClassifierSettings, columns=self.column_options)
        if self.as_original:
            return spec
        spec = spec.with_head(gives_vector=self.keeps_model and isinstance(target, Categorical))
        true = target.as_matrix(self._training_labels, spec.head.num_outputs)
        if isinstance(target, SeveralLabels):
            return spec.with_settings(ClassifierSettings, needs_label=bool(true.any(axis=1).all()))
        if isinstance(target, Numeric):
            deviations = tuple(float(each) or 1.0 for each in true.std(axis=0))
            return spec.with_head(means=tuple(true.mean(axis=0).tolist()), deviations=deviations, is_standardized=True)
        return spec

    def _with_reading(self, spec: ModelSpec) -> ModelSpec:
        """With the way of reading long texts."""
        options = self.options
        own = self.source.spec.settings(ClassifierSettings) if self._is_single_text else ClassifierSettings()
        reading = self.inherited_options(long_texts=own.long_texts)
        reading |= self.inherited_options(
            max_windows=own.max_windows if reading.get("long_texts") == "windows" else None
        )
        spec = spec.with_settings(ClassifierSettings, **reading)
        settings = spec.settings(ClassifierSettings)
        if settings.long_texts not in (None, "head") and not self._is_single_text:
            rows = "pairs" if self.reads_pairs else "several columns"
            raise InputError(f"`long_texts={settings.long_texts}` is for single texts, but these are {rows}.")
        if 2 * len(self.reader.joined_columns or ()) >= (spec.text.max_seq_length or 0):
            raise InputError("`max_seq_length` leaves no room for so many columns. Raise it.")
        if settings.long_texts == "windows":
            return spec.with_settings(ClassifierSettings, max_windows=settings.max_windows or options.max_windows)
        if options.given("max_windows"):
            raise InputError("`max_windows` needs `long_texts=windows`.")
        return spec

    def describe(self) -> ModelSpec:
        options, target = self.options, self.reader.target
        spec = self.spec_with(target.names, text_pair=self.reads_pairs)
        spec = self._with_reading(self._with_new_head(spec) if self.train else spec).with_head(output=target.output)
        if isinstance(target, SeveralLabels) and target.thresholds:  # The data may have added labels.
            spec = spec.with_settings(ClassifierSettings, thresholds=target.thresholds)
        if options.class_weight and not isinstance(target, Categorical):
            raise InputError("`class_weight` is for classes, but these labels are numbers.")
        if options.class_weight and options.teacher is not None:
            raise InputError("`class_weight` cannot weigh a teacher's outputs. Train the `teacher` with it instead.")
        if options.must_calibrate:
            self._check_can_calibrate(spec.settings(ClassifierSettings))
        is_changed = self.train or options.must_calibrate or options.tune_thresholds
        if is_changed and self.source.spec.settings(ClassifierSettings).sure_threshold and not options.min_precision:
            warn("The new model's answers will have no `is_sure`. To keep that, pass `min_precision` again.")
        return spec

    def reading_length(self, spec: ModelSpec) -> int | None:
        if spec.settings(ClassifierSettings).long_texts == "windows" or not self.recipe.reading_length:
            return spec.text.max_seq_length
        return max(self.recipe.reading_length, spec.text.max_seq_length or 0)

    @property
    def _rows_to_fit(self) -> int:
        return sum(map(len, self.folds)) or sum(len(split.examples) for split in (self.choosing or self.evals))

    def _check_can_calibrate(self, settings: ClassifierSettings) -> None:
        if not isinstance(self.reader.target, Categorical):
            raise InputError("`calibrate` and `min_precision` are for classes, but these are numbers.")
        if self._rows_to_fit < _FEWEST_TO_FIT:
            raise InputError(
                f"Calibrating needs {_FEWEST_TO_FIT} or more rows that the model is not trained on, and there are "
                f"{self._rows_to_fit}. Pass `eval_file`, or on a small table, `few_shot`."
            )
        if settings.long_texts == "windows":
            raise InputError("A model that pools windows (`long_texts=windows`) cannot be calibrated.")

    def for_teacher(self, source: StoredModel, spec: ModelSpec) -> Self:
        """The teacher keeps its own thresholds, in the order of the student's labels."""
        other, thresholds = super().for_teacher(source, spec), source.spec.settings(ClassifierSettings).thresholds
        if thresholds:
            by_label = dict(zip(map(class_key, source.spec.head.labels), thresholds, strict=False))
            thresholds = [by_label.get(class_key(label), 0.5) for label in self.labels]
        return other.for_model(spec.with_settings(ClassifierSettings, thresholds=thresholds))

    @property
    def _rarity(self) -> float:
        if self.options.class_weight:
            return float(self.options.class_weight == "balanced")
        return self.recipe.rarity if isinstance(self.target, Classes) else 0.0

    @cached_property
    def objective(self) -> Objective:  # type: ignore[override]
        if self._rarity and self.train and isinstance(self.target, Categorical):
            return self.target.balanced_objective(self._training_labels, self._rarity)
        return self.target.objective

    def head_start(self, cluster: "Cluster", model: "TaskModel") -> Callable[[Sequence[int]], Arrays]:
        from bert_tf.tasks.classification.head_start import HeadStart  # scikit-learn is slow to import.

        return HeadStart(cluster, self, model, self._rarity)

    def baseline_scores(self, scored: Evaluation) -> Scores:
        if not self.train:
            return {}
        from bert_tf.tasks.classification.baselines import baseline_scores  # scikit-learn is slow to import.

        folds = [(self.train[0].examples, scored.split.examples)] if self.evals else self._fold_examples
        return baseline_scores(self.target, folds)

    @property
    def _fold_examples(self) -> list[tuple[Sequence[Any], Sequence[Any]]]:
        """For each fold, the examples to learn from and those that are held out."""
        (whole,) = self.train
        return [(whole.without(rows).examples, whole.part("eval", rows).examples) for rows in self.folds]

    @property
    def source_options(self) -> dict[str, Any]:
        own = self.source.spec
        settings = own.settings(ClassifierSettings)
        target = target_of(own.head_as(ClassifierHead), settings)
        options: dict[str, Any] = {}
        if not self.options.given("regression", "multi_label"):
            options |= {"regression": isinstance(target, Numeric), "multi_label": isinstance(target, SeveralLabels)}
        if isinstance(target, Categorical):  # Such as N/A, which the user has said is a class.
            options["keep_labels"] = target.names
        if settings.long_texts == "windows" and not self.options.given("long_texts"):
            options |= {"long_texts": "windows", "max_windows": settings.max_windows}
        return options

    @property
    def column_options(self) -> dict[str, Any]:
        return self.reader.columns.given(*ColumnNames.declared())

    @property
    def loss_settings(self) -> dict[str, Any]:
        return {"class_weight": self.options.class_weight, "few_shot": self.options.few_shot}

    @property
    def record_settings(self) -> dict[str, Any]:
        return super().record_settings | {
            "long_texts": self.settings.long_texts,
            "max_windows": self.settings.max_windows,
            "prompt": self.spec.text.prompt,
        }

    @property
    def cuts_texts(self) -> bool:  # type: ignore[override]
        return self.settings.long_texts != "windows"

    def advice_on_truncation(self) -> str:
        if not self._is_single_text:
            return super().advice_on_truncation()
        if self.settings.long_texts == "windows":
            return "A higher `max_windows` reads more."
        if self.settings.long_texts == "head_tail":
            return "`long_texts=windows` reads all of each text."
        return "`long_texts=windows` reads all of it, and `long_texts=head_tail` its start and end."

    def prepare(self, batch: Features, position: int) -> Features:
        return in_rows_of(batch, self.length) if self.settings.long_texts == "windows" else batch

    def of_sequences(self, batch: Features, outputs: Features) -> Features:
        if self.settings.long_texts != "windows":
            return outputs
        is_real = batch["input_mask"][:, :, 0] != 0
        texts = ({name: each[at][is_real[at]] for name, each in outputs.items()} for at in range(len(is_real)))
        return stacked(list(map(self.target.pooled, texts)))

    def collect(self, batch: Features, outputs: Features) -> Features:
        collected = super().collect(batch, outputs)
        if self.spec.familiarity:
            return collected | {"is_familiar": self.spec.familiarity.is_familiar(outputs["vector"])}
        return collected | {"vector": outputs["vector"].astype(np.float16)} if self._fits_familiarity else collected

    @cached_property
    def _rows_for_familiarity(self) -> list[int]:
        """Among the rows to fit on. An `eval_file` may repeat training rows, which would lie too near."""
        if self.folds or not (splits := self.choosing or self.evals):
            return list(range(self._rows_to_fit))
        seen = set(self.reader.seen(splits[0], self.reader.trained_rows_after(self.train)))
        return [row for row in range(len(splits[0].examples)) if row not in seen]

    @property
    def _fits_familiarity(self) -> bool:
        is_wanted = self.train and self.spec.head_as(ClassifierHead).gives_vector and not self.spec.familiarity
        return bool(is_wanted) and len(self._rows_for_familiarity) >= _FEWEST_TO_FIT

    def fold_outputs(self, held_out: Evaluation, trained_on: Split, evaluate: Evaluate) -> Features:
        """Each fold's model has vectors of its own, so only their similarities can be pooled."""
        outputs = dict(held_out.outputs)
        if self._fits_familiarity:
            directions = principal_directions(trained_on, len(self.labels), evaluate)
            outputs["similarity"] = similarity(outputs.pop("vector"), directions)
        return outputs

    def with_second_opinions(self, held_out: Evaluation, head_start: Any) -> Evaluation:
        """A tuned model is often sure of its own mistakes, which the frozen vectors and TF-IDF seldom share."""
        if not isinstance(target := self.target, Categorical):
            return held_out
        from bert_tf.tasks.classification.baselines import tfidf_logits  # scikit-learn is slow to import.

        (whole,), (split, outputs) = self.train, held_out
        opinions = [outputs["logits"], np.concatenate([tfidf_logits(target, *fold) for fold in self._fold_examples])]
        if head_start and len(whole.examples) <= HEAD_ROWS:
            opinions.append(np.concatenate([head_start.logits_of(rows) for rows in self.folds]))
        return Evaluation(split, outputs | {"logits": stacked_logits(target, outputs["targets"], opinions)})

    def explained(self, scored: Evaluation, evaluate: Evaluate) -> Evaluation:
        return Evaluation(scored.split, scored.outputs | {"word_weights": word_weights(self.target, scored, evaluate)})

    @property
    def _wanted(self) -> calibration.Wanted:
        """Unasked, a run calibrates only on rows of its own, since that would flatter an `eval_file`'s scores."""
        options = self.options
        calibrates, thresholds = options.must_calibrate, "each" if options.tune_thresholds else None
        has_own_rows = self.train and (self.folds or self.choosing or self.reader.holds_out)
        if has_own_rows and self._rows_to_fit >= _FEWEST_TO_FIT and isinstance(self.target, Categorical):
            thresholds = "shared" if self.reader.fits_thresholds else thresholds
            may_calibrate = not options.given("calibrate") and self.settings.long_texts != "windows"
            calibrates |= may_calibrate and self.recipe.calibrates and (self.reader.holds_out or options.few_shot)
        return calibration.Wanted(calibrates, options.min_precision, thresholds)

    @property
    def fits_held_out(self) -> bool:
        return any(self._wanted) or self._fits_familiarity or bool(self.folds and self.spec.familiarity)

    def fit_held_out(
        self, model: StoredModel, held_out: Evaluation, evaluate: Evaluate
    ) -> tuple[StoredModel, Features]:
        split, outputs = held_out
        has_vectors = "vector" in outputs or "similarity" in outputs  # An earlier release's folds have neither.
        if self._fits_familiarity and has_vectors:
            directions = principal_directions(self.train[0], len(self.labels), evaluate)
            if "similarity" not in outputs:
                outputs = outputs | {"similarity": similarity(outputs["vector"], directions)}
            familiarity = Familiarity(directions, threshold_of(outputs["similarity"][self._rows_for_familiarity]))
            model = dataclasses.replace(model, spec=dataclasses.replace(model.spec, familiarity=familiarity))
        if model.spec.familiarity and "similarity" in outputs:
            outputs = outputs | {"is_familiar": outputs["similarity"] > model.spec.familiarity.threshold}
        return self._calibrated(model, Evaluation(split, outputs)) if any(self._wanted) else (model, outputs)

    def _calibrated(self, model: StoredModel, held_out: Evaluation) -> tuple[StoredModel, Features]:
        (split, outputs), target, wanted = held_out, self.target, self._wanted
        assert isinstance(target, Categorical)
        true, logits = outputs["targets"], outputs["logits"]
        temperature, fitted = calibration.fit(target, true, logits, wanted)
        self._note_calibration(temperature, fitted, len(true))
        # The folds' models were never calibrated, but a finished run's is.
        applied = (self.settings.temperature or 1) if "fold" in outputs else 1
        model = calibration.with_temperature(model, temperature / applied)
        changes = {"thresholds": getattr(fitted, "thresholds", None)}
        if wanted.min_precision or not self.train:  # A finished run that is repeated keeps the one that it has.
            changes["sure_threshold"] = fitted.sure_threshold
        if wanted.temperature:
            changes["calibrated_on"] = split.digest
        judged = calibration.cross_fitted(target, true, logits, wanted)
        losses = target.row_losses(true, judged["logits"])
        if fitted.sure_threshold == 1:
            judged["is_sure"][:] = False
        if not wanted.temperature:
            del judged["confidence"]
        outputs = outputs | judged | {"logits": logits / temperature, "loss": losses}
        return dataclasses.replace(model, spec=model.spec.with_settings(ClassifierSettings, **changes)), outputs

    def check_is_fitted(self, model: StoredModel) -> None:
        has = model.spec.settings(ClassifierSettings)
        if (self.options.min_precision and not has.sure_threshold) or (
            self.options.calibrate and not has.calibrated_on
        ):
            raise InputError("The run's held-out answers went with its checkpoints. Train again in a new `output_dir`.")

    def _note_calibration(self, temperature: float, fitted: Categorical, rows: int) -> None:
        precision = self.options.min_precision
        if self._wanted.temperature:
            note(f"Calibrated on {rows:,} held-out rows: the temperature is {temperature:.3g}.")
        if self._wanted.thresholds:
            note(f"Fitted the labels' thresholds on {rows:,} held-out rows.")
        if precision and fitted.sure_threshold == 1:
            warn(
                f"No answer is sure, since these {rows:,} rows do not show a precision of {precision:g}. "
                f"Even with no wrong answer, that takes {calibration.fewest_rows(precision):,} rows."
            )
        elif precision:
            note(f"An answer is sure where its confidence is above {fitted.sure_threshold:.3f}.")

    def _outcomes(self, split: Split, outputs: Features) -> calibration.Outcomes | None:
        """None unless the model is calibrated, and these rows can judge that."""
        if "confidence" in outputs:
            found = calibration.Outcomes(outputs["confidence"], outputs["is_right"], outputs.get("is_sure"))
        elif self.settings.calibrated_on in (None, split.digest):
            return None
        else:
            assert isinstance(self.target, Categorical)
            found = calibration.outcomes(self.target, outputs["targets"], outputs["logits"])
        if found.is_sure is None:
            return found
        return found._replace(is_sure=found.is_sure & outputs.get("is_familiar", True))

    def final_scores(self, split: Split, outputs: Features) -> Scores:
        scores, name = self.score(split, outputs), self.metrics[0]
        true, predicted = outputs["targets"], predicted_in(self.target, outputs)

        def score_of(metric: str, rows: np.ndarray) -> float:
            return self.target.measure(metric, true[rows], predicted[rows])

        if "fold" in outputs and outputs["fold"].any():
            each = [score_of(name, outputs["fold"] == fold) for fold in np.unique(outputs["fold"])]
            scores[f"eval_{name}_std"] = statistics.stdev(each)
        copies = list(rows_of_groups(self.reader.groups(split.examples)).values())
        if len(copies) < _FEW_ROWS:
            for main in (each for each in self.metrics if each in (name, "mae")):
                low, high = interval(main, partial(score_of, main), copies)
                scores |= {f"eval_{main}_low": low, f"eval_{main}_high": high}
        if "is_familiar" in outputs and not self.train:  # Training fits the threshold to its held-out rows.
            scores["eval_familiar"] = float(outputs["is_familiar"].mean())
        outcomes = self._outcomes(split, outputs)
        return scores | (calibration.scores_of(outcomes) if outcomes else {})

    def report_sections(self, split: Split, outputs: Features) -> list[Section]:
        outcomes = self._outcomes(split, outputs)
        return [calibration.section_of(outcomes)] if outcomes else super().report_sections(split, outputs)

    def write_report(self, split: Split, outputs: Features, folder: str) -> None:
        super().write_report(split, outputs, folder)
        if split.table and isinstance(self.target, Categorical):
            write_mistakes(folder, self.target, split.table, outputs)

    def write_predictions(self, split: Split, outputs: Features, folder: str) -> None:
        super().write_predictions(split, outputs, folder)
        names = self.spec.text.text_columns or ["text", "text_pair"]
        requests = [dict(zip(names, example.texts, strict=False)) for example in split.examples]
        is_cut = np.array([ClassAnswerer.cuts(self.spec, self.tokenizer, request) for request in requests])
        write_answers(folder, self.target, split, outputs, is_cut)


PROBLEM = TableClassification
