"""The `bert-tf` command."""

import difflib
import importlib
import sys
from collections.abc import Sequence

from bert_tf import __version__

# Each is `main` in the module of the same name.
COMMANDS = {
    "demo": "Run the whole pipeline on a bundled sample, offline",
    "check": "Prove that training works on this hardware and at this output_dir",
    "corpus": "Clean Wikipedia dumps and books into one sentence a line",
    "vocab": "Train a WordPiece vocabulary, or add words to a model",
    "create-pretraining-data": "Turn text into masked, sentence-paired TFRecords",
    "pretrain": "Pre-train on TFRecords",
    "inspect": "Show what a run would read from your files",
    "classify": "Fine-tune on GLUE, XNLI or your own table",
    "squad": "Fine-tune for question answering",
    "swag": "Fine-tune for multiple choice",
    "ner": "Fine-tune for named entities",
    "embed": "Train sentence vectors on pairs, for search",
    "ablate": "Pre-train and compare the variants of the paper's Table 5",
    "features": "Write each token's hidden states",
    "predict": "Answer JSON Lines or a table from a model or an export",
    "evaluate": "Score a model or an export on a labelled file, or an index on queries",
    "audit": "Find the labels of a table that are likely to be wrong",
    "compare": "Test whether a second model is really better than a first",
    "select": "Pick the unlabelled rows that are most worth labelling",
    "explain": "Weigh each word's part in an answer",
    "index": "Build or update a search index of a corpus",
    "search": "Find the documents of an index that match a query",
    "ask": "Answer a question from the documents of an index",
    "export": "Write a model for TF Serving, ONNX, OpenVINO or LiteRT, or find the fastest",
    "serve": "Answer over HTTP, with a page to try the model",
    "convert": "Convert weights to a model folder or a TF1 checkpoint",
}


def main(argv: Sequence[str] | None = None) -> int:
    name, *arguments = list(sys.argv[1:] if argv is None else argv) or ["--help"]
    if name == "--version":
        print(f"bert-tf {__version__}")
        return 0
    if name in ("-h", "--help", "help"):
        rows = "".join(f"  {command:25}{summary}\n" for command, summary in COMMANDS.items())
        print(f"Usage: bert-tf COMMAND [--flag=value ...]\n\n{rows}\n`bert-tf COMMAND --help` lists a command's flags.")
        return 0
    if name not in COMMANDS:
        guess = "".join(f" Did you mean {near}?" for near in difflib.get_close_matches(name, COMMANDS, 1))
        print(f"Error: there is no command {name}.{guess} See bert-tf --help.", file=sys.stderr)
        return 1
    return importlib.import_module(f"bert_tf.cli.{name.replace('-', '_')}").main(arguments)
