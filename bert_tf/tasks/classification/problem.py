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
from bert_tf.tasks.classification.familiarity import principal_directions
from bert_tf.tasks.classification.findings import predicted_in
from bert_tf.tasks.classification.held_out import (
    FEWEST_ROWS_TO_FIT,
    calibrated,
    calibration_outcomes,
    check_can_calibrate,
    check_is_calibrated,
    rows_for_familiarity,
    wanted_calibration,
    with_familiarity,
)
from bert_tf.tasks.classification.label_names import sentence_spec
from bert_tf.tasks.classification.metrics import interval
from bert_tf.tasks.classification.options import ClassificationOptions
from bert_tf.tasks.classification.reader import TableReader
from bert_tf.tasks.classification.settings import ClassifierSettings
from bert_tf.tasks.classification.stacking import stacked_logits
from bert_tf.tasks.classification.targets import Categorical, Classes, Numeric, SeveralLabels, target_of
from bert_tf.tasks.classification.word_weights import word_weights
from bert_tf.tasks.problem import Evaluate, Evaluation, split_into_sequences
from bert_tf.tasks.reader import Split
from bert_tf.tasks.recipe import HEAD_ROWS, Workload
from bert_tf.training.objective import Objective
from bert_tf.training.scores import Scores
from bert_tf.weights.familiarity import similarity
from bert_tf.weights.heads import ClassifierHead, SentenceClassifierHead, SentenceHead, classifier_on
from bert_tf.weights.stored import Arrays, ModelSpec, StoredModel
from data_prep.datasets.cells import class_key
from data_prep.datasets.holding_out import rows_of_groups
from data_prep.datasets.user_data import ColumnNames
from data_prep.io.console import InputError, warn
from data_prep.text.sequences import Features

if TYPE_CHECKING:
    from bert_tf.model.heads import TaskModel
    from bert_tf.training.cluster import Cluster

_FEW_ROWS = 500  # A score from fewer different texts gets a confidence interval.


class TableClassification(Classification):
    options: ClassificationOptions
    reader: TableReader

    @property
    def reads_pairs(self) -> bool:
        return self.reader.columns.text_pair_column is not None

    @property
    def _is_single_text(self) -> bool:
        return not (self.reads_pairs or self.reader.joined_columns)

    def refine_workload(self, work: Workload) -> Workload:
        head, target = self.source.spec.head, self.reader.target
        known = set(map(class_key, head.labels)) & set(map(class_key, target.names))
        if isinstance(head, SentenceHead):
            # Such a head has large weights, beside which a new label's random ones would never catch up.
            knows_enough_labels = len(known) == len(target.names)
        else:
            knows_enough_labels = 2 * len(known) > len(target.names)
        is_same_kind = head.task == self.task and self.source.spec.head_as(ClassifierHead).output == target.output
        return work._replace(
            is_single_text=not self.reads_pairs,
            can_keep_tail=self._is_single_text,
            has_trained_head=is_same_kind and knows_enough_labels and isinstance(target, Categorical),
        )

    @cached_property
    def _training_labels(self) -> np.ndarray:
        return self.reader.target.encoded([example.label for example in self.train[0].examples])

    def _with_new_head(self, spec: ModelSpec) -> ModelSpec:
        """Describes the head to train. It reads a sentence vector if the recipe fits it first, or the source's does."""
        target, encoder = self.reader.target, self.source.spec
        keeps_vector_head = isinstance(encoder.head, SentenceClassifierHead) and not self.options.bilstm_layers
        if self.recipe.fits_head or keeps_vector_head:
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

    def _with_long_texts(self, spec: ModelSpec) -> ModelSpec:
        """Adds the settings for long texts, and checks that they suit the data."""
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
        if self.train:
            spec = self._with_new_head(spec)
        spec = self._with_long_texts(spec).with_head(output=target.output)
        if isinstance(target, SeveralLabels) and target.thresholds:  # The data may have added labels.
            spec = spec.with_settings(ClassifierSettings, thresholds=target.thresholds)
        if options.class_weight and not isinstance(target, Categorical):
            raise InputError("`class_weight` is for classes, but these labels are numbers.")
        if options.class_weight and options.teacher is not None:
            raise InputError("`class_weight` cannot weigh a teacher's outputs. Train the `teacher` with it instead.")
        if options.must_calibrate:
            check_can_calibrate(self, target, spec.settings(ClassifierSettings))
        is_changed = self.train or options.must_calibrate or options.tune_thresholds
        if is_changed and self.source.spec.settings(ClassifierSettings).sure_threshold and not options.min_precision:
            warn("The new model's answers will have no `is_sure`. To keep that, pass `min_precision` again.")
        return spec

    def reading_length(self, spec: ModelSpec) -> int | None:
        if spec.settings(ClassifierSettings).long_texts == "windows" or not self.recipe.reading_length:
            return spec.text.max_seq_length
        return max(self.recipe.reading_length, spec.text.max_seq_length or 0)

    def for_teacher(self, source: StoredModel, spec: ModelSpec) -> Self:
        """The teacher keeps its own thresholds, in the order of the student's labels."""
        other = super().for_teacher(source, spec)
        thresholds = source.spec.settings(ClassifierSettings).thresholds
        if thresholds:
            by_label = dict(zip(map(class_key, source.spec.head.labels), thresholds, strict=False))
            thresholds = [by_label.get(class_key(label), 0.5) for label in self.labels]
        return other.for_model(spec.with_settings(ClassifierSettings, thresholds=thresholds))

    @property
    def _rarity(self) -> float:
        """The exponent of the class weights: 0 leaves the classes unweighted, and 1 balances them."""
        if self.options.class_weight:
            return 1.0 if self.options.class_weight == "balanced" else 0.0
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
        if isinstance(target, Categorical):  # The user has already said that any label such as N/A is a real class.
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
        return split_into_sequences(batch, self.length) if self.settings.long_texts == "windows" else batch

    def merge_sequence_outputs(self, batch: Features, outputs: Features) -> Features:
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
        return rows_for_familiarity(self)

    @property
    def _fits_familiarity(self) -> bool:
        is_wanted = self.train and self.spec.head_as(ClassifierHead).gives_vector and not self.spec.familiarity
        return bool(is_wanted) and len(self._rows_for_familiarity) >= FEWEST_ROWS_TO_FIT

    def fold_outputs(self, held_out: Evaluation, trained_on: Split, evaluate: Evaluate) -> Features:
        """Each fold's model has vectors of its own, so only their similarities can be pooled."""
        outputs = dict(held_out.outputs)
        if self._fits_familiarity:
            directions = principal_directions(trained_on, len(self.labels), evaluate)
            outputs["similarity"] = similarity(outputs.pop("vector"), directions)
        return outputs

    def with_stacked_logits(self, held_out: Evaluation, head_start: Any) -> Evaluation:
        """A fine-tuned model is often confident in its mistakes, which a frozen encoder and TF-IDF seldom share."""
        if not isinstance(target := self.target, Categorical):
            return held_out
        from bert_tf.tasks.classification.baselines import tfidf_logits  # scikit-learn is slow to import.

        (whole,) = self.train
        split, outputs = held_out
        tfidf = np.concatenate([tfidf_logits(target, *fold) for fold in self._fold_examples])
        model_logits = [outputs["logits"], tfidf]
        if head_start and len(whole.examples) <= HEAD_ROWS:
            model_logits.append(np.concatenate([head_start.logits_of(rows) for rows in self.folds]))
        return Evaluation(split, outputs | {"logits": stacked_logits(target, outputs["targets"], model_logits)})

    def explained(self, scored: Evaluation, evaluate: Evaluate) -> Evaluation:
        return Evaluation(scored.split, scored.outputs | {"word_weights": word_weights(self.target, scored, evaluate)})

    @property
    def fits_held_out(self) -> bool:
        calibrates = any(wanted_calibration(self, self.options))
        return calibrates or self._fits_familiarity or bool(self.folds and self.spec.familiarity)

    def fit_held_out(
        self, model: StoredModel, held_out: Evaluation, evaluate: Evaluate
    ) -> tuple[StoredModel, Features]:
        split, outputs = held_out
        has_vectors = "vector" in outputs or "similarity" in outputs  # An earlier release's folds have neither.
        if self._fits_familiarity and has_vectors:
            model, outputs = with_familiarity(self, model, outputs, self._rows_for_familiarity, evaluate)
        if model.spec.familiarity and "similarity" in outputs:
            outputs = outputs | {"is_familiar": outputs["similarity"] > model.spec.familiarity.threshold}
        wanted = wanted_calibration(self, self.options)
        return calibrated(self, model, Evaluation(split, outputs), wanted) if any(wanted) else (model, outputs)

    def check_is_fitted(self, model: StoredModel) -> None:
        check_is_calibrated(model, self.options)

    def final_scores(self, split: Split, outputs: Features) -> Scores:
        scores = self.score(split, outputs)
        name = self.metrics[0]
        true, predicted = outputs["targets"], predicted_in(self.target, outputs)

        def score_of(metric: str, rows: np.ndarray) -> float:
            return self.target.measure(metric, true[rows], predicted[rows])

        if "fold" in outputs and outputs["fold"].any():
            fold_scores = [score_of(name, outputs["fold"] == fold) for fold in np.unique(outputs["fold"])]
            scores[f"eval_{name}_std"] = statistics.stdev(fold_scores)
        copies = list(rows_of_groups(self.reader.groups(split.examples)).values())
        if len(copies) < _FEW_ROWS:
            for main in (each for each in self.metrics if each in (name, "mae")):
                low, high = interval(main, partial(score_of, main), copies)
                scores |= {f"eval_{main}_low": low, f"eval_{main}_high": high}
        if "is_familiar" in outputs and not self.train:  # Training fits the threshold to its held-out rows.
            scores["eval_familiar"] = float(outputs["is_familiar"].mean())
        outcomes = calibration_outcomes(self, split, outputs)
        return scores | (calibration.scores_of(outcomes) if outcomes else {})

    def report_sections(self, split: Split, outputs: Features) -> list[Section]:
        outcomes = calibration_outcomes(self, split, outputs)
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
