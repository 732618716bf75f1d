"""`bert-tf demo`"""

import os
import shlex
from pathlib import Path

from bert_tf.cli.flags import command
from bert_tf.cli.main import main as bert_tf
from data_prep.io.console import InputError, note
from data_prep.io.text_files import read_json_object
from data_prep.options import Options, text

SAMPLE = Path(__file__).parent.parent / "sample"


def _run(name: str, **flags: object) -> None:
    arguments = [name, *(f"--{flag}" if value is True else f"--{flag}={value}" for flag, value in flags.items())]
    note(f"\n$ bert-tf {shlex.join(arguments)}")
    if bert_tf(arguments):
        raise InputError(f"The demo stopped at `bert-tf {name}`.")


class Demo(Options):
    """Flags"""

    output_dir: str = text("demo_output", "The folder for everything that the demo writes.")


@command(tunes=False)
def main(options: Demo) -> None:
    """Runs the whole pipeline on a small bundled sample, offline: records, pre-training, SQuAD, export."""
    corpus, squad = SAMPLE / "corpus.txt", SAMPLE / "squad.json"
    vocab, records, pretrained, answerer, export = (
        os.path.join(os.path.expanduser(options.output_dir), name)
        for name in ("vocab.txt", "records.tfrecord", "pretrained", "squad", "export")
    )
    _run("vocab", input_file=corpus, output_file=vocab, vocab_size=450)
    _run(
        "create-pretraining-data",
        input_file=corpus,
        output_file=records,
        vocab_file=vocab,
        max_seq_length=48,
        dupe_factor=20,
        mask_at_training=True,
    )
    steps = {"num_train_steps": 400, "num_warmup_steps": 40}
    _run("pretrain", flagfile=SAMPLE / "quick.flags", input_file=records, output_dir=pretrained, do_eval=True, **steps)
    _run(
        "squad",
        init_checkpoint=pretrained,
        train_file=squad,
        predict_file=squad,
        output_dir=answerer,
        export_dir=export,
        do_train=True,
        do_predict=True,
        # The original's optimizer takes large early steps, which can permanently collapse so small a model.
        optimizer="adamw",
        learning_rate=1e-3,
        train_batch_size=16,
        max_seq_length=128,
        num_train_epochs=100,
    )

    from bert_tf import load

    paragraph = read_json_object(str(squad))["data"][0]["paragraphs"][0]
    question = paragraph["qas"][1]["question"]
    answer = load(export).predict(question=question, context=paragraph["context"])
    note(
        "\nThe exported model, on one of its training questions. Sixty sentences are too few to learn more than those."
    )
    print(f"Question: {question}\nAnswer: {answer['answer']}")
