"""A run's result in a few plain sentences: how good the model is, beside what, where it fails, and what to try."""

import numpy as np

from bert_tf.report.content import Findings
from bert_tf.tasks.problem import Evaluation, Problem
from bert_tf.tasks.recipe import usual_rate
from bert_tf.training.scores import Scores, signed_score
from data_prep.io.console import counted, rounded

FEW_UPDATES = 100
_FEW_ROWS = 20
_NAMES = {"f1": "F1", "micro_f1": "micro F1", "mrr": "mean reciprocal rank", "mae": "mean error"}


def _main_score(problem: Problem, scores: Scores) -> str:
    """Names the score to quote. For regression, an error in the labels' units says more than a correlation."""
    return "eval_mae" if "eval_mae" in scores else problem.headline


def _baseline(kind: str, name: str, scores: Scores) -> float | None:
    return scores.get(f"baseline_{kind}_{name.removeprefix('eval_')}")


def _tfidf_lead(problem: Problem, scores: Scores) -> float:
    """Returns by how much the TF-IDF baseline beats the model, or 0 if there is no baseline."""
    name = _main_score(problem, scores)
    theirs = _baseline("tfidf", name, scores)
    return 0 if theirs is None else signed_score({name: theirs}, name) - signed_score(scores, name)


def _truncated_share(problem: Problem) -> float:
    """Returns the share of the training texts that are truncated. Tasks that read in windows truncate none."""
    return float(np.mean(problem.workload.lengths + 2 > problem.length)) if problem.cuts_texts else 0.0


def _rare_second_label(problem: Problem) -> tuple[str, int] | None:
    """Returns the second commonest label with its count, if that is too few to learn beside the commonest."""
    counts = problem.overviews[0].label_counts
    return counts[1] if len(counts) > 1 and counts[1][1] < min(_FEW_ROWS, counts[0][1] / 4) else None


def _unscored_labels(problem: Problem, findings: Findings) -> str | None:
    """Returns a caveat if only rows that are new to the model were held out, and they lack half the labels or more."""
    present = sum(count > 0 for *_, count in findings.label_scores)
    total = len(findings.label_scores)
    if problem.reader.holds_out and problem.reader.trained_rows and 0 < 2 * present <= total:
        return f"Those rows have only {present} of the {total} labels. To score the others, pass `eval_file`."
    return None


def why_unscored(problem: Problem) -> str:
    if problem.as_original and not problem.reader.always_evaluates:
        reason = "`do_eval` was not given"
    elif not problem.options.eval_fraction:
        reason = "`eval_fraction` is 0. Leave that out, or pass `eval_file`"
    elif problem.reader.seen(problem.train[0], problem.reader.trained_rows):
        reason = "the model that it started from was trained on these rows. Pass new rows as `eval_file`"
    else:
        reason = "it has too few different texts for each label to hold one out. Add rows, or pass `eval_file`"
    return f"This run has no score, because {reason}."


def _unusual_rate(problem: Problem) -> str | None:
    """Describes a rate that the user gave, if it is far from the one that the recipe would choose."""
    options = problem.options
    if not (problem.given_options.given("learning_rate") and problem.source.tensors) or options.lora_rank:
        return None
    rate = options.learning_rate
    usual = usual_rate(problem.workload, problem.source)
    if usual / 20 < rate < 4 * usual:
        return None
    return f"`learning_rate={rate:g}` is far from the {usual:g} that suits this model"


def _cut_short(problem: Problem) -> str | None:
    """Says that the user's `max_steps` allowed only a few of the updates that the epochs would have made."""
    steps = problem.options.max_steps
    if steps and steps < min(FEW_UPDATES, problem.options.changed(max_steps=None).steps_for(problem.workload.rows)):
        return f"`max_steps` allowed only {counted(steps, 'update')}"
    return None


def why_nothing_learned(problem: Problem, scores: Scores) -> str:
    """Says that the model learned nothing, and names the likeliest cause."""
    options = problem.options
    rate = options.learning_rate
    steps = options.steps_for(problem.workload.rows)
    name = _main_score(problem, scores)
    tfidf, constant = _baseline("tfidf", name, scores), _baseline("constant", name, scores)
    is_tfidf_fair = not problem.spec.text.text_pair  # A linear model cannot compare the two texts of a pair.
    if unusual := _unusual_rate(problem):
        cause = f"{unusual}. Leave it out"
    elif unknown := problem.unknown_training_tokens:
        cause = f"{unknown}. Choose a model that can read such text"
    elif rare := _rare_second_label(problem):
        cause = f"nearly all rows have one label, and {rare[0]!r} has only {counted(rare[1], 'row')}. Add such rows"
    elif _truncated_share(problem) > 0.25:
        cause = f"{_truncated_share(problem):.0%} of the texts are cut. {problem.advice_on_truncation()[:-1]}"
    elif cut_short := _cut_short(problem):
        cause = f"{cut_short}. Leave it out"
    elif is_tfidf_fair and tfidf is not None and constant and abs(tfidf - constant) < 0.1 * constant:
        cause = "the labels do not follow from the texts, since TF-IDF learns nothing either. Check the columns"
    elif not problem.source.tensors:
        cause = "it started from random weights. Name a pre-trained model as `init_checkpoint`"
    elif steps < FEW_UPDATES:
        cause = f"it made only {counted(steps, 'update')}, at a rate of {rate:g}. Add rows or epochs"
    else:
        cause = f"the model is too small for this data, or a rate of {rate:g} does not suit it. Try another model"
    return f"The model learned nothing: its answers are no better than chance. The likely cause is that {cause}."


def _how_good(problem: Problem, scored: Evaluation, scores: Scores) -> str:
    name = _main_score(problem, scores)
    plain = name.removeprefix("eval_")
    rows = f"{len(scored.split.examples):,} {problem.reader.example_name}"
    different = len(set(problem.reader.groups(scored.split.examples)))
    if f"{name}_low" in scores and different < 0.9 * len(scored.split.examples):
        rows += f" ({counted(different, 'different text')})"
    where = f"On {rows} that were held out of training" if problem.reader.holds_out else f"On {rows}"
    sentence = f"{where}, the model's {_NAMES.get(plain, plain.replace('_', ' '))} is {rounded(scores[name])}"
    if f"{name}_low" in scores:
        low, high = (rounded(scores[f"{name}_{end}"]) for end in ("low", "high"))
        sentence += f", with a 95% interval of {low} to {high}"
    if (unseen := scores.get(f"unseen_{plain}")) is not None:
        return f"{sentence}. On those that it was not trained on, that is {rounded(unseen)}."
    return f"{sentence}."


def _how_baselines_do(problem: Problem, scores: Scores) -> str | None:
    name = _main_score(problem, scores)
    constant, tfidf = _baseline("constant", name, scores), _baseline("tfidf", name, scores)
    if constant is None or tfidf is None:
        return None
    return f"One answer for every text gets {rounded(constant)}, and TF-IDF with a linear model {rounded(tfidf)}."


def _weakest_label(findings: Findings) -> tuple[str, float, int] | None:
    """Returns the label, F1 and row count with the lowest F1, unless all are perfect. Ties go to more rows."""
    ranked = sorted((f1, -count, label) for label, _, _, f1, count in findings.label_scores if count)
    if not ranked:
        return None
    f1, negated_count, label = ranked[0]
    return (label, f1, -negated_count) if f1 < 1 else None


def _where_it_fails(findings: Findings) -> str | None:
    if not (weakest := _weakest_label(findings)):
        return findings.mistakes and findings.mistakes.summary
    label, f1, count = weakest
    return f"It is weakest on {label!r}, with an F1 of {f1:.2f} on {counted(count, 'example')}."


def _what_next(problem: Problem, scores: Scores, findings: Findings) -> str:
    weakest = _weakest_label(findings)
    counts = dict(problem.overviews[0].label_counts if problem.train else ())
    if problem.train and problem.options.recipe == "paper" and _tfidf_lead(problem, scores) > 0:
        return "Next, try `recipe=auto`, which suits small tables better."
    if (
        problem.train
        and _tfidf_lead(problem, scores) > 0
        and (harmful := _unusual_rate(problem) or _cut_short(problem))
    ):
        return f"TF-IDF does better, and {harmful}. Next, leave it out."
    has_mistakes = bool(findings.mistakes and findings.mistakes.worst)
    if problem.train and has_mistakes and _truncated_share(problem) > 0.25:
        return f"Of the texts, {_truncated_share(problem):.0%} are cut. {problem.advice_on_truncation()}"
    if problem.train and has_mistakes and problem.unknown_training_tokens:
        return "Next, try a model whose vocabulary can read all of these texts."
    if _tfidf_lead(problem, scores) > 0:
        return "Since TF-IDF does better, try a larger model next, or one for your language or field."
    if weakest and counts.get(weakest[0], _FEW_ROWS) < _FEW_ROWS:
        return f"Next, add examples of {weakest[0]!r}, of which training had {counts[weakest[0]]}."
    if has_mistakes:
        return "Next, read its worst mistakes. Mend the rows that are wrong, and add more like the others."
    return "Next, try it on new texts from real use."


def summary_of(
    problem: Problem, scored: Evaluation | None, scores: Scores, findings: Findings, has_failed: bool
) -> list[str]:
    """If the model `has_failed`, this gives no weak spot and no advice. The caller adds `why_nothing_learned`."""
    if scored is None:
        return [why_unscored(problem)] if problem.train else []
    if not has_failed and (unscored := _unscored_labels(problem, findings)):
        return [_how_good(problem, scored, scores), unscored]
    sentences = [_how_good(problem, scored, scores), _how_baselines_do(problem, scores)]
    if not has_failed:
        sentences += [_where_it_fails(findings), _what_next(problem, scores, findings)]
    return list(filter(None, sentences))
