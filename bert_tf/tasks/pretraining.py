"""Pre-training: checks the records against the model, then trains and evaluates."""

import dataclasses
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from bert_tf.model.config import Head, Task
from bert_tf.tasks import masked_lm
from bert_tf.training.batches import Examples
from bert_tf.training.inference import Inference
from bert_tf.training.loop import Phase, Plan
from bert_tf.training.options import Cadence, Schedule
from bert_tf.training.reports import Scores, write_scores
from bert_tf.training.run import Run, model_settings
from bert_tf.weights.sources import ModelChoice, open_model
from bert_tf.weights.stored import ModelSpec, StoredModel, TextSettings
from bert_tf.weights.transfer import tensors_of
from data_prep.console import InputError, note, warn
from data_prep.pretraining.masking import Masking, mask
from data_prep.records.reader import RecordSet, find_record_files
from data_prep.sequences import Features
from data_prep.vocab import MASK, Vocab

_EVALUATION_MASK_SEED = 0  # Fixed, so that runs are scored on the same masks.


@dataclass(frozen=True)
class PreTraining:
    """None is read from the records. `masking` holds the masking flags that the user gave."""

    input_file: str
    schedule: Schedule
    cadence: Cadence = field(default_factory=Cadence)
    eval_file: str | None = None
    long_input_file: str | None = None
    long_steps_fraction: float = 0.1
    long_batch_size: int | None = None
    do_train: bool = False
    do_eval: bool = False
    will_export: bool = False
    train_batch_size: int = 32
    eval_batch_size: int = 8
    max_eval_steps: int = 100
    max_seq_length: int | None = None
    next_sentence: bool | None = None
    masking: dict[str, Any] = field(default_factory=dict)


def _stated(records: RecordSet, key: str) -> Any:
    return next((manifest.about[key] for manifest in records.manifests if key in manifest.about), None)


def _check_vocabulary(records: RecordSet, spec: ModelSpec) -> None:
    expected = spec.vocab.sha256 if spec.vocab else _stated(records, "vocab_sha256")
    for path, manifest in zip(records.paths, records.manifests, strict=True):
        if manifest.about.get("vocab_sha256", expected) != expected:
            raise InputError(
                f"{path} was made with another vocabulary than {spec.vocab.origin if spec.vocab else 'the rest'}. "
                "Write the records again, with the model's vocabulary as --vocab_file."
            )
        if manifest.about.get("do_lower_case", spec.do_lower_case) != spec.do_lower_case:
            raise InputError(
                f"{path} was made with --do_lower_case={str(not spec.do_lower_case).lower()}, unlike the model. "
                "Write the records again, or pass that flag here too."
            )


def _masking(examples: Examples, spec: ModelSpec, job: PreTraining, main: bool) -> Masking | None:
    """How to mask these records as they are read, if they need it. `main` is false for a second length."""
    path, length = examples.records.paths[0], examples.widths["input_ids"]
    given = {name: value for name, value in job.masking.items() if main or name != "max_predictions_per_seq"}
    if "masked_lm_ids" in examples.widths:
        written = (_stated(examples.records, "masking") or {}) | {
            "max_predictions_per_seq": examples.widths["masked_lm_ids"]
        }
        for name, value in given.items() if main else ():
            if written.get(name) != value:
                raise InputError(
                    f"--{name}={value}, but {path} is already masked"
                    + (f", with {written[name]}" if name in written else "")
                    + ". Leave the flag out, or write the records with --mask_at_training."
                )
        return None
    if spec.config.causal:
        return None
    if {"label_ids", "unique_ids"} & examples.widths.keys():
        raise InputError(f"{path} holds fine-tuning records. Make pre-training ones with create_pretraining_data.py.")
    spec.required_vocab().require(MASK)
    rate = given.get("masked_lm_prob", Masking.masked_lm_prob)
    return Masking(**{"max_predictions_per_seq": int(length * rate) + 1, **given})


def _prepare(spec: ModelSpec, masking: Masking | None, seed: int, batch: Features, position: int) -> Features:
    labels = batch.pop("next_sentence_labels", None)
    if spec.head.next_sentence and labels is not None:
        batch["next_sentence_labels"] = labels[:, 0]
    if spec.config.causal:
        return masked_lm.with_next_token_targets(batch)
    return mask(batch, spec.required_vocab(), masking, [seed], position) if masking else batch


def prepared(examples: Examples, spec: ModelSpec, job: PreTraining, seed: int, main: bool = False) -> Examples:
    """The records as this model trains on them, once they are known to suit it."""
    path, length = examples.records.paths[0], examples.widths["input_ids"]
    if main and job.max_seq_length not in (None, length):
        raise InputError(
            f"--max_seq_length is {job.max_seq_length}, but the records in {path} have length {length}. "
            "Leave the flag out, and the length is read from them."
        )
    spec.check_length(length, f"The length of the records in {path}")
    if spec.head.next_sentence and "next_sentence_labels" not in examples.widths:
        raise InputError(f"{path} has no next-sentence labels. Pass --next_sentence=false.")
    return examples.prepared_by(partial(_prepare, spec, _masking(examples, spec, job, main), seed))


def _phases(run: Run, examples: dict[str, Examples], spec: ModelSpec, job: PreTraining) -> list[Phase]:
    total, seed = job.schedule.num_train_steps, job.schedule.random_seed
    switch = total - round(total * job.long_steps_fraction) if job.long_input_file else total
    run.cluster.check_batch_size(job.train_batch_size, "--train_batch_size")
    phases = [Phase(prepared(examples["input_file"], spec, job, seed, main=True), job.train_batch_size, range(switch))]
    if job.long_input_file:
        size = job.long_batch_size or job.train_batch_size
        run.cluster.check_batch_size(size, "--long_batch_size")
        phases.append(Phase(prepared(examples["long_input_file"], spec, job, seed + 1), size, range(switch, total)))
    return phases


def _settings(records: dict[str, RecordSet], job: PreTraining, phases: list[Phase]) -> dict[str, Any]:
    content = {
        flag: {"content": records[flag].fingerprint} if flag in records else None
        for flag in ("input_file", "long_input_file")
    }
    masking = dataclasses.asdict(Masking()) | {"max_predictions_per_seq": None} | job.masking
    long = {"long_batch_size": phases[-1].batch_size, "long_steps": len(phases[-1].steps)} if len(phases) > 1 else {}
    if "masked_lm_ids" in phases[0].examples.widths and not long:
        masking = {}  # It is part of the records.
    return dataclasses.asdict(job.schedule) | {"train_batch_size": job.train_batch_size} | content | masking | long


def pretrain(run: Run, choice: ModelChoice, job: PreTraining) -> StoredModel:
    patterns = {"input_file": job.input_file, "long_input_file": job.long_input_file, "eval_file": job.eval_file}
    records = {
        flag: run.open_records(find_record_files(value, f"--{flag}")) for flag, value in patterns.items() if value
    }
    main = records["input_file"]
    tokens = _stated(main, "vocab")
    fallback = tokens and Vocab(tokens, f"the one of {main.paths[0]}"), _stated(main, "do_lower_case")
    source = open_model(run.model_choice(choice, job.do_train), fallback)
    for each in records.values():
        _check_vocabulary(each, source.spec)
    examples = {flag: Examples(each, source.spec.config) for flag, each in records.items()}

    next_sentence = job.next_sentence
    if source.spec.config.causal and next_sentence:
        raise InputError("A left-to-right model has no next-sentence task. Leave out --next_sentence.")
    if next_sentence is None:
        labelled = "next_sentence_labels" in examples["input_file"].widths
        next_sentence = labelled and not source.spec.config.causal and (job.do_train or source.spec.head.next_sentence)
    spec = dataclasses.replace(
        source.spec, head=Head(Task.PRETRAINING, next_sentence=next_sentence), text=TextSettings()
    )
    if job.will_export:
        spec.required_vocab()
    held_out = prepared(
        examples.get("eval_file", examples["input_file"]), spec, job, _EVALUATION_MASK_SEED, main=not job.eval_file
    )
    if job.do_train:
        phases = _phases(run, examples, spec, job)
        run.check_settings(model_settings(spec, source) | _settings(records, job, phases))
        if spec.vocab is None:
            warn("These records name no vocabulary, so the model is saved without one. Add --vocab_file to include it.")
        if job.schedule.num_warmup_steps > job.schedule.num_train_steps:
            warn(f"--num_warmup_steps={job.schedule.num_warmup_steps} outlasts the run, so the rate never peaks.")

    model = run.build_model(spec, source, job.do_train, job.schedule.random_seed)
    del source
    inference = Inference(run.cluster, model, masked_lm.collect)

    def evaluate() -> Scores:
        return masked_lm.score(inference(held_out, job.eval_batch_size, "Evaluating", job.max_eval_steps))

    if job.do_train:
        plan = Plan(masked_lm.OBJECTIVE, phases, job.schedule, job.cadence, evaluate if job.eval_file else None)
        spec = run.train(spec, model, plan, headline="masked_lm_accuracy")
    scores = evaluate() | {"global_step": spec.global_step} if job.do_eval else {}
    if scores and run.cluster.is_chief:
        used = min(held_out.count, job.max_eval_steps * job.eval_batch_size)
        flag = "--eval_file" if job.eval_file else "--input_file"
        note(f"Evaluated on {used:,} of the {held_out.count:,} records of {flag}.")
        write_scores(run.folder, scores)
    return StoredModel(spec, tensors_of(model), run.folder)
