"""Pre-training: checks the records against the model, then trains and evaluates."""

import dataclasses
import math
from functools import partial
from typing import Any

import scipy.special

from bert_tf.export.writer import check_raw_text_export
from bert_tf.report.curves import Plateau
from bert_tf.tasks.loading import initial_model
from bert_tf.tasks.pretraining import objective
from bert_tf.tasks.pretraining.options import LateMasking, PreTraining
from bert_tf.tasks.pretraining.start import looking_at_neighbours, unigram_frequencies
from bert_tf.tasks.reporting import describe_start, report_pretraining
from bert_tf.training.batches import Examples
from bert_tf.training.inference import Inference
from bert_tf.training.loop import Phase, Plan, Trainer
from bert_tf.training.named_model import model_to_use
from bert_tf.training.options import Schedule
from bert_tf.training.run import Run
from bert_tf.training.scores import Scores, summary, write_scores
from bert_tf.training.settings import Settings, check_settings, model_settings, read_settings, write_settings
from bert_tf.training.train import Result, finished_model, save, train
from bert_tf.weights.families import family_of
from bert_tf.weights.heads import PreTrainingHead
from bert_tf.weights.sources import open_model
from bert_tf.weights.stored import IN_MEMORY, ModelSpec, StoredModel, TextSettings
from bert_tf.weights.transfer import assign_tensors, tensors_of
from data_prep.io.console import InputError, note, warn
from data_prep.pretraining.masking import Masking, mask
from data_prep.records.reader import RecordSet, find_record_files
from data_prep.text.sequences import Features
from data_prep.text.tokenizer_json import JsonVocab, parse_definition
from data_prep.text.vocab import Vocab

_EVALUATION_MASK_SEED = 0  # The seed is fixed, so that all runs are scored on the same masks.
_REMEDY = "Try a lower `learning_rate`, or for a new model on a small budget, `initialization=neighbours`."


def _stated(records: RecordSet, key: str) -> Any:
    """Returns the value from the first manifest that has the key, or None."""
    return next((manifest.about[key] for manifest in records.manifests if key in manifest.about), None)


def _has_next_sentence(spec: ModelSpec) -> bool:
    return spec.head_as(PreTrainingHead).next_sentence


def _check_vocabulary(records: RecordSet, spec: ModelSpec) -> None:
    expected = spec.vocab.sha256 if spec.vocab else _stated(records, "vocab_sha256")
    for path, manifest in zip(records.paths, records.manifests, strict=True):
        if manifest.about.get("vocab_sha256", expected) != expected:
            raise InputError(
                f"{path} was made with another vocabulary than {spec.vocab.origin if spec.vocab else 'the rest'}. "
                "Write the records again, with the model's vocabulary as `vocab_file`."
            )
        if manifest.about.get("do_lower_case", spec.do_lower_case) != spec.do_lower_case:
            raise InputError(
                f"{path} was made with `do_lower_case={str(not spec.do_lower_case).lower()}`, unlike the model. "
                "Write the records again, or pass that here too."
            )


def _check_written_masking(examples: Examples, options: PreTraining) -> None:
    """Refuses masking options that differ from those with which the records were masked."""
    stated = _stated(examples.records, "masking") or {}
    written = stated | {"max_predictions_per_seq": examples.widths["masked_lm_ids"]}
    for name, value in options.given(*Masking.declared()).items():
        if written.get(name) != value:
            raise InputError(
                f"`{name}={value}`, but {examples.records.paths[0]} is already masked"
                + (f", with {written[name]}" if name in written else "")
                + ". Leave it out, or write the records with `mask_at_training`."
            )


def _masking(examples: Examples, spec: ModelSpec, options: PreTraining, main: bool) -> Masking | None:
    """Returns how to mask these records as they are read, or None if they need no masking.

    `main` is false for records that may have another length than `input_file`'s. The options that describe that
    file are not held against them.
    """
    path = examples.records.paths[0]
    length = examples.widths["input_ids"]
    if "masked_lm_ids" in examples.widths:
        if main:
            _check_written_masking(examples, options)
        return None
    if spec.config.causal:
        return None
    if {"label_ids", "unique_ids"} & examples.widths.keys():
        raise InputError(f"{path} holds fine-tuning records. Make pre-training ones with create_pretraining_data.py.")
    spec.required_vocab().check(masks=True)
    return (options if main else options.changed(max_predictions_per_seq=None)).masking_for(length)


def _prepare(spec: ModelSpec, masking: Masking | None, seed: int, batch: Features, position: int) -> Features:
    labels = batch.pop("next_sentence_labels", None)
    if _has_next_sentence(spec) and labels is not None:
        batch["next_sentence_labels"] = labels[:, 0]
    if spec.config.causal:
        return objective.with_next_token_targets(batch)
    return mask(batch, spec.required_vocab(), masking, [seed], position) if masking else batch


def prepared(examples: Examples, spec: ModelSpec, options: PreTraining, seed: int, main: bool = False) -> Examples:
    """Checks that the records suit the model, and returns them with their targets added as each batch is read."""
    path = examples.records.paths[0]
    length = examples.widths["input_ids"]
    if main and options.max_seq_length not in (None, length):
        raise InputError(
            f"`max_seq_length` is {options.max_seq_length}, but the records in {path} have length {length}. "
            "Leave it out, and the length is read from them."
        )
    spec.check_length(length, f"The length of the records in {path}")
    if _has_next_sentence(spec) and "next_sentence_labels" not in examples.widths:
        raise InputError(f"{path} has no next-sentence labels. Pass `next_sentence=false`.")
    return examples.prepared_by(partial(_prepare, spec, _masking(examples, spec, options, main), seed))


def _phases(run: Run, examples: dict[str, Examples], spec: ModelSpec, options: PreTraining) -> list[Phase]:
    """Returns the phase on `input_file`, and a last one on `long_input_file` if that is given."""
    total = options.num_train_steps
    seed = options.random_seed
    switch = total - round(total * options.long_steps_fraction) if options.long_input_file else total
    run.cluster.check_batch_size(options.train_batch_size, "train_batch_size")
    main = prepared(examples["input_file"], spec, options, seed, main=True)
    phases = [Phase(main, options.train_batch_size, range(switch))]
    if options.long_input_file:
        size = options.long_batch_size or options.train_batch_size
        run.cluster.check_batch_size(size, "long_batch_size")
        phases.append(Phase(prepared(examples["long_input_file"], spec, options, seed + 1), size, range(switch, total)))
    return phases


def _settings(records: dict[str, RecordSet], options: PreTraining, phases: list[Phase]) -> Settings:
    settings = Schedule.of(options).to_dict()
    if options.initialization != "paper":
        settings["initialization"] = options.initialization
    for name in ("input_file", "long_input_file"):
        settings[name] = {"content": records[name].fingerprint} if name in records else None
    if len(phases) > 1:
        settings |= {"long_batch_size": phases[-1].batch_size, "long_steps": len(phases[-1].steps)}
    if len(phases) > 1 or "masked_lm_ids" not in phases[0].examples.widths:  # Otherwise the records fix the masking.
        settings |= LateMasking.of(options).to_dict()
    return settings


def _open_source(run: Run, records: dict[str, RecordSet], options: PreTraining) -> StoredModel:
    """Opens the model to train or evaluate. A new model takes its vocabulary from the records."""
    main = records["input_file"]
    tokens = _stated(main, "vocab")
    definition = _stated(main, "tokenizer")
    origin = f"the one of {main.paths[0]}"
    vocab = JsonVocab(parse_definition(definition, origin), origin) if definition else tokens and Vocab(tokens, origin)
    fallback = vocab, _stated(main, "do_lower_case")
    opened = partial(open_model, options=options, fallback=fallback)
    source = model_to_use(run.folder, options.init_checkpoint, options.do_train, opened)
    for each in records.values():
        _check_vocabulary(each, source.spec)
    return source


def _describe(own: ModelSpec, examples: Examples, options: PreTraining) -> ModelSpec:
    next_sentence = options.next_sentence
    if own.config.causal and next_sentence:
        raise InputError("A left-to-right model has no next-sentence task. Leave out `next_sentence`.")
    if next_sentence is None:
        possible = "next_sentence_labels" in examples.widths and not own.config.causal
        has_head = options.do_train or _has_next_sentence(own)
        next_sentence = possible and has_head and family_of(own.family).has_next_sentence
    if options.export_dir:
        check_raw_text_export(own)
    return dataclasses.replace(
        own, head=PreTrainingHead(next_sentence=next_sentence), text=TextSettings(), task_settings={}, trained_rows=b""
    )


def _with_steps(options: PreTraining, records: int, run: Run) -> PreTraining:
    """Settles the numbers of training and warm-up steps. A run that resumes keeps its warm-up, unless one is given."""
    steps = options.num_train_steps
    warmup = min(options.num_warmup_steps, steps // 10)
    if options.num_train_epochs is not None:
        if options.given("num_train_steps"):
            raise InputError("Give `num_train_epochs` or `num_train_steps`, not both.")
        steps = max(1, int(records / options.train_batch_size * options.num_train_epochs))
        warmup = steps // 10
    begun_with = (options.do_train and read_settings(run.folder)) or {}
    usual = {"num_warmup_steps": begun_with.get("num_warmup_steps", warmup)}
    return options.changed(num_train_steps=steps, **usual | options.given("num_warmup_steps"))


def pretrain(run: Run, options: PreTraining) -> Result:
    run.check_outputs(options, fine_tunes=False)
    patterns = options.given("input_file", "long_input_file", "eval_file")
    records = {name: run.open_records(find_record_files(value, name)) for name, value in patterns.items() if value}
    source = _open_source(run, records, options)
    options = _with_steps(options, records["input_file"].num_records, run)
    examples = {name: Examples(each, source.spec.config) for name, each in records.items()}
    spec = _describe(source.spec, examples["input_file"], options)
    scored = "eval_file" if options.eval_file else "input_file"
    held_out = prepared(examples[scored], spec, options, _EVALUATION_MASK_SEED, main=not options.eval_file)
    if options.do_train:
        phases = _phases(run, examples, spec, options)
        settings = model_settings(spec, source) | _settings(records, options, phases)
        check_settings(run, settings)
        is_new_bert = spec.config.has_position_table and not (source.tensors or spec.config.embedding_size)
        if options.initialization != "paper" and not is_new_bert:
            raise InputError(f"`initialization={options.initialization}` is for a new BERT. Leave it out.")
        if spec.vocab is None:
            warn("These records name no vocabulary, so the model is saved without one. Add `vocab_file` to include it.")
        if options.num_warmup_steps > options.num_train_steps:
            warn(f"`num_warmup_steps={options.num_warmup_steps}` outlasts the run, so the rate never peaks.")

    model = initial_model(run, spec, source, options.do_train, options.random_seed)
    untrained = objective.unused_weights(source)
    has_trained_head = source.spec.head.task == spec.head.task
    start = describe_start(source, options.do_train)
    del source
    inference = Inference(run.cluster, model, objective.collect)

    def evaluate() -> Scores:
        return objective.score(inference(held_out, options.eval_batch_size, "Evaluating", options.max_eval_steps))

    if options.do_train:
        frequencies = unigram_frequencies(phases[0].examples)
        entropy = float(scipy.special.entr(frequencies).sum())
        if options.initialization == "neighbours":
            assign_tensors(model, looking_at_neighbours(tensors_of(model), spec.config, frequencies))
        if has_trained_head and options.eval_file and not run.has_begun:
            before = evaluate()
            if run.cluster.is_chief:
                note(f"Before training: {summary(before)}.")
        write_settings(run, settings)
        # A model that knows only word frequencies has the unigram entropy as its loss, and guesses the next sentence.
        plateau_loss = entropy + math.log(2) if _has_next_sentence(spec) else entropy
        plan = Plan(
            objective.OBJECTIVE,
            phases,
            schedule=options,
            cadence=options,
            evaluate=evaluate if options.eval_file else None,
            eval_steps=options.eval_steps or options.save_checkpoints_steps,
            headline="masked_lm_accuracy",
            plateau=Plateau(plateau_loss, "word frequencies alone", _REMEDY),
        )
        if stored := finished_model(run):
            assign_tensors(model, stored.tensors)
            spec = stored.spec
        else:
            spec = dataclasses.replace(spec, global_step=train(run, Trainer(run, spec, model, plan)))
            save(run, StoredModel(spec, untrained | tensors_of(model), IN_MEMORY))
    scores = evaluate() | {"global_step": spec.global_step} if options.do_eval else {}
    if scores and run.cluster.is_chief:
        used = min(held_out.count, options.max_eval_steps * options.eval_batch_size)
        note(f"Evaluated on {used:,} of the {held_out.count:,} records of `{scored}`.")
        write_scores(run.folder if run.writes_reports else None, scores)
        if options.do_train:
            note(f"The masked loss is {scores['masked_lm_loss']:.2f}. The corpus's unigram entropy is {entropy:.2f}.")
    if run.writes_reports:
        report_pretraining(run, spec, start, options, examples, scores, plan.plateau if options.do_train else None)
    return Result(StoredModel(spec, untrained | tensors_of(model), IN_MEMORY), scores)
