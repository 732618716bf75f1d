"""The `bert-tf` command."""

import difflib
import importlib
import sys
from collections.abc import Sequence
from typing import Any

from bert_tf import __version__

# The commands, under the headings of the help. Each one is `main` in the module of the same name.
JOBS = {
    "Start": {
        "demo": "Run the whole pipeline on a bundled sample, offline",
        "check": "Prove that training works on this hardware and at this output_dir",
        "inspect": "Show what a run would read from your files",
    },
    "Train": {
        "classify": "Fine-tune on your own table, GLUE or XNLI",
        "ner": "Fine-tune for named entities",
        "squad": "Fine-tune for question answering",
        "swag": "Fine-tune for multiple choice",
    },
    "Check": {
        "evaluate": "Score a model or an export on a labelled file, or an index on queries",
        "explain": "Weigh each word's part in an answer",
    },
    "Improve": {
        "audit": "Find the labels of a table that are likely to be wrong",
        "compare": "Test whether a second model is really better than a first",
        "select": "Pick the unlabelled rows that are most worth labelling",
    },
    "Serve": {
        "serve": "Answer over HTTP, with a page to try the model",
        "predict": "Answer JSON Lines or a table from a model or an export",
        "export": "Write a model for TF Serving, ONNX, OpenVINO or LiteRT, or find the fastest",
        "convert": "Convert weights to a model folder or a TF1 checkpoint",
        "features": "Write each token's hidden states",
    },
    "Search": {
        "index": "Build or update a search index of a corpus",
        "search": "Find the documents of an index that match a query",
        "ask": "Answer a question from the documents of an index",
        "embed": "Train sentence vectors on pairs, for search",
    },
    "Pre-train": {
        "corpus": "Clean Wikipedia dumps and books into one sentence a line",
        "vocab": "Train a WordPiece vocabulary, or add words to a model",
        "create-pretraining-data": "Turn text into masked, sentence-paired TFRecords",
        "pretrain": "Pre-train on TFRecords",
        "ablate": "Pre-train and compare the variants of the paper's Table 5",
    },
}
COMMANDS = {name: summary for commands in JOBS.values() for name, summary in commands.items()}


def load_command(name: str) -> Any:
    return importlib.import_module(f"bert_tf.cli.{name.replace('-', '_')}").main


def _overview() -> str:
    lines = ["Usage: bert-tf COMMAND [--flag=value ...]"]
    for job, commands in JOBS.items():
        lines += ["", f"{job}:", *(f"  {name:25}{summary}" for name, summary in commands.items())]
    return "\n".join([*lines, "", "`bert-tf COMMAND --help` lists a command's flags."])


def main(argv: Sequence[str] | None = None) -> int:
    name, *arguments = list(sys.argv[1:] if argv is None else argv) or ["--help"]
    if name == "--version":
        print(f"bert-tf {__version__}")
        return 0
    if name in ("-h", "--help", "help"):
        print(_overview())
        return 0
    if name not in COMMANDS:
        guess = "".join(f" Did you mean {near}?" for near in difflib.get_close_matches(name, COMMANDS, 1))
        print(f"Error: there is no command {name}.{guess} See bert-tf --help.", file=sys.stderr)
        return 1
    return load_command(name)(arguments)
