"""`bert-tf predict`"""

import json
import sys
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any

from bert_tf.cli import shared
from bert_tf.cli.export import SERVING, serving_options
from bert_tf.cli.flags import Flag, Flags, command
from data_prep.console import InputError, progress
from data_prep.text_files import decode_lines, parse_json_object, read_lines

_ROWS_AT_ONCE = 32


def _rows(lines: Iterable[str], source: str) -> Iterator[tuple[str, dict[str, Any]]]:
    for number, line in enumerate(lines, 1):
        if line.strip():
            where = f"{source}, line {number}"
            yield where, parse_json_object(line, where)


@command({"Input": [Flag("input_file", None, "JSON Lines, one example a line. Default: standard input.")], **SERVING})
def main(flags: Flags) -> None:
    """Answers JSON Lines from a model or an export, as JSON Lines on standard output. An `id` is passed through."""
    from_file = flags.input_file not in (None, "-")
    source = flags.input_file if from_file else "standard input"
    # A file is checked in full before the first answer. A stream is answered as it comes.
    if from_file:
        total = sum(1 for _ in _rows(read_lines(source, quiet=True), source))
    options = serving_options(flags)
    from bert_tf.serving.predictor import open_predictor

    predictor = open_predictor(shared.model_choice(flags, flags.model), options)

    def requests(lines: Iterable[str]) -> Iterator[tuple[str, dict[str, Any], dict[str, Any]]]:
        for where, row in _rows(lines, source):
            try:
                yield where, {"id": row["id"]} if "id" in row else {}, predictor.request(row)
            except InputError as error:
                raise InputError(f"{where}: {error}") from None

    for _ in requests(read_lines(source, quiet=True)) if from_file else ():
        pass
    waiting = requests(read_lines(source) if from_file else decode_lines(sys.stdin.buffer, source))
    typed = not from_file and sys.stdin.isatty()
    with progress("Predicting", total if from_file else None, " examples", disable=typed or sys.stdout.isatty()) as bar:
        while batch := list(islice(waiting, 1 if typed else _ROWS_AT_ONCE)):
            try:
                answers = predictor.answer([request for _, _, request in batch])
            except InputError as error:
                raise InputError(
                    f"{batch[0][0]} or one of the next {len(batch) - 1}: {error}"
                    if batch[1:]
                    else f"{batch[0][0]}: {error}"
                ) from None
            lines = (
                json.dumps(id | answer, ensure_ascii=False) for (_, id, _), answer in zip(batch, answers, strict=True)
            )
            sys.stdout.buffer.write("".join(f"{line}\n" for line in lines).encode(errors="backslashreplace"))
            sys.stdout.flush()
            bar.update(len(batch))
