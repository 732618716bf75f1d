"""`bert-tf inspect`"""

import sys
import textwrap
from collections.abc import Iterator

from bert_tf.arguments import AnyTask
from bert_tf.cli.flags import command
from bert_tf.paper.glue_reader import GlueReader, read_glue
from bert_tf.paper.options import GlueOptions
from bert_tf.tasks.lookup import load_reader
from bert_tf.tasks.options import Actions, FineTuning
from bert_tf.tasks.overview import Overview, Placed, Spread, overviews
from bert_tf.tasks.reader import Reader
from bert_tf.weights.heads import HEADS, public_name
from bert_tf.weights.sources import open_vocab, resolve_casing
from data_prep.datasets.glue import find_data_set
from data_prep.io.console import InputError, counted, printable, some
from data_prep.options import Options, text
from data_prep.text.tokenizer import tokenizer_for

_SHOWN_CHARS = 200
_SHOWN_REPEATS = 5
_SHOWN_LABELS = 100


class TaskOption(Options):
    """Task"""

    task: str = text("classification", "What the data is for.", [*map(public_name, HEADS)])


def _shortened(text: str) -> str:
    return f"{text[:_SHOWN_CHARS]}…" if len(text) > _SHOWN_CHARS else text


def _shown(placed: Placed) -> str:
    """Formats an example like `line 3: [Ada](PER) flew to [Oslo](LOC)`. A long text is cut around its first span."""
    *firsts, last = placed.item.texts
    for start, end, label in sorted(placed.item.spans, reverse=True):
        last = f"{last[:start]}[{last[start:end]}]({label}){last[end:]}"
    first_start = min((start for start, _, _ in placed.item.spans), default=0)
    skipped = first_start - _SHOWN_CHARS // 2
    if skipped > 0:
        last = f"…{last[skipped:]}"
    shown = " | ".join(repr(_shortened(text)) for text in [*firsts, last])
    labels = ", ".join(map(str, placed.item.labels))
    return f"    {placed.place}: {shown}" + (f" -> {labels}" if labels else "")


def _spread(spread: Spread) -> str:
    return f"{spread.least:g} to {spread.most:g}, median {spread.median:g}, 95% up to {spread.high:g}"


def _entry(title: str, content: str) -> str:
    return textwrap.fill(content, 110, initial_indent=f"  {title + ':':18}", subsequent_indent=" " * 20)


def _lines(overview: Overview) -> Iterator[str]:
    yield f"\n{overview.name}: {counted(overview.count, 'example')} from {overview.source}"
    if overview.usage:
        yield _entry("Fields used", ", ".join(overview.usage.used))
        yield _entry("Fields not used", ", ".join(overview.usage.unused) or "none")
    if overview.label_counts:
        yield _entry("Labels", some([f"{label} ({count:,})" for label, count in overview.label_counts], _SHOWN_LABELS))
    if overview.numbers:
        yield _entry("Numbers", _spread(overview.numbers))
    yield _entry(f"Length in {overview.length_unit}", _spread(overview.lengths))
    yield "  Some examples, as read:"
    yield from map(_shown, overview.samples)
    yield f"  Texts with conflicting labels: {len(overview.conflicts):,}"
    for copies in overview.conflicts[:_SHOWN_REPEATS]:
        yield from map(_shown, copies[:_SHOWN_REPEATS])
    if overview.name != "train":
        yield f"  Examples that are also trained on: {len(overview.also_in_training):,}"
        yield from map(_shown, overview.also_in_training[:_SHOWN_REPEATS])


def _reader(task: str, actions: Actions, glue: GlueOptions, given: FineTuning) -> Reader:
    reader_class = load_reader(task)
    if foreign := given.given(*given.declared().keys() - reader_class.options_class.declared().keys()):
        raise InputError(f"--{min(foreign)} is not for --task={task}.")
    options = reader_class.options_class.of(given)
    if glue.task_name and glue.data_dir:
        data_set = find_data_set(glue.task_name)
        actions = Actions(do_train=True, do_eval=True)
        splits = read_glue(glue.data_dir, data_set, actions, glue.xnli_language, options.encoding)
        return GlueReader(data_set, splits, actions, options)
    if actions.train_file is None:
        raise InputError(
            "Give --train_file, or --task_name with --data_dir. Any labelled file can be the --train_file."
        )
    evaluates = actions.do_eval or actions.eval_file is not None
    predicts = actions.predict_file is not None
    return reader_class(actions.changed(do_train=True, do_eval=evaluates, do_predict=predicts), options)


@command(tunes=False)
def main(task: TaskOption, actions: Actions, glue: GlueOptions, options: AnyTask) -> None:
    """Prints what a run would read, and trains nothing. It takes the runners' flags.

    With --init_checkpoint or --vocab_file, lengths are in that model's tokens.
    """
    reader = _reader(task.task, actions, glue, options)
    tokenize = None
    if model := options.vocab_file or actions.init_checkpoint:
        vocab, stated_casing = open_vocab(model)
        tokenize = tokenizer_for(vocab, resolve_casing(options.do_lower_case, stated_casing, vocab)).encode
    for overview in overviews(reader, reader.read_splits(), tokenize):
        encoding = sys.stdout.encoding or "utf-8"
        print(printable("\n".join(_lines(overview))).encode(encoding, "backslashreplace").decode(encoding))
