"""recipes/quick.flags beside the paper's recipe, on 10 MB of Wikipedia. It resumes.

Run: python -m benchmarks.small_budget FOLDER [curves fine_tuned mini longer]
"""

import sys
from pathlib import Path

from benchmarks.measure import DATA, bert_tf
from bert_tf.report.drawing import new_figure, save_figure
from bert_tf.training.scores import mean_and_deviation, read_scores
from bert_tf.weights.folder import STATE
from bert_tf.weights.locate import checkpoint_folder, checkpoint_steps
from data_prep.io.text_files import read_json_object

_QUICK = Path(__file__).parent.parent / "recipes/quick.flags"
_POSITIONS, _LENGTH = 6_144_000, 128  # The budget: 1,500 steps of 32 sequences.
# For each recipe: its records, its batch size and its flags. The paper's has the better of the rates 5e-4 and 2e-3.
_RECIPES = {
    "paper": ("masked", 32, ("--do_train", "--learning_rate=5e-4")),
    "quick": ("unmasked", 16, (f"--flagfile={_QUICK}",)),
}
_TASKS = {
    "CoNLL-2003": (
        "eval_f1",
        "ner",
        "--recipe=paper",
        f"--train_file={DATA}/conll2003/eng.train",
        f"--eval_file={DATA}/conll2003/eng.testa",
    ),
    "SST-2": ("eval_accuracy", "classify", "--task_name=SST-2", f"--data_dir={DATA}/glue"),
}


def _write_records(folder: Path) -> None:
    train, held_out, vocab = (folder / name for name in ("train.txt", "eval.txt", "vocab.txt"))
    if not vocab.exists():
        text = f"--input_file={DATA}/wikipedia/enwiki-2015-doc-10shards.txt.gz"
        bert_tf("corpus", text, f"--output_file={train}", f"--eval_file={held_out}", "--eval_fraction=0.05")
        bert_tf("vocab", f"--input_file={train}", f"--output_file={vocab}", "--vocab_size=8000")
    for name, source, *flags in (
        ("masked", train),
        ("unmasked", train, "--mask_at_training"),
        ("held-out", held_out, "--dupe_factor=2"),
    ):
        places = f"--input_file={source}", f"--vocab_file={vocab}", f"--output_file={folder}/{name}"
        bert_tf("create-pretraining-data", *places, *flags)


def _pretrained(folder: Path, recipe: str, size: str = "tiny", times: int = 1) -> Path:
    records, batch_size, flags = _RECIPES[recipe]
    run, steps = folder / f"{recipe}-{size}-{times}", times * _POSITIONS // _LENGTH // batch_size
    if not read_scores(str(run)):
        places = f"--input_file={folder}/{records}", f"--eval_file={folder}/held-out", f"--output_dir={run}"
        schedule = f"--num_train_steps={steps}", f"--num_warmup_steps={steps // 10}", f"--eval_steps={steps // 6}"
        sizes = f"--bert_config_file={size}", f"--train_batch_size={batch_size}", "--eval_batch_size=64"
        bert_tf("pretrain", *flags, *places, *schedule, *sizes, "--do_eval")
    scores = read_scores(str(run))
    print(f"{run.name}: loss {scores['masked_lm_loss']:.2f}, accuracy {scores['masked_lm_accuracy']:.3f}", flush=True)
    return run


def _fine_tune(folder: Path, recipe: str, start: Path, task: str) -> None:
    score, *command = _TASKS[task]
    runs = [folder / f"{recipe}-{task}-{seed}" for seed in range(3)]
    for seed, run in enumerate(runs):
        flags = "--learning_rate=5e-4", "--num_train_epochs=1", f"--random_seed={seed}", "--eval_batch_size=64"
        if not read_scores(str(run)):
            bert_tf(*command, *flags, f"--init_checkpoint={start}", f"--output_dir={run}", "--do_train", "--do_eval")
    print(f"  {task}: {mean_and_deviation([100 * read_scores(str(run))[score] for run in runs], 1)}", flush=True)


def curves(folder: Path) -> None:
    figure = new_figure(6.4, 3.4)
    axes = figure.subplots()
    for recipe, label in (("paper", "The paper's recipe"), ("quick", "recipes/quick.flags")):
        run = str(_pretrained(folder, recipe))
        points = read_json_object(f"{checkpoint_folder(run, checkpoint_steps(run)[-1])}/{STATE}")["evaluations"]
        millions = [step / points[-1][0] * _POSITIONS / 1e6 for step, _ in points]
        axes.plot(millions, [scores["masked_lm_loss"] for _, scores in points], marker="o", label=label)
    axes.set(title="BERT-Tiny from scratch", xlabel="Millions of tokens", ylabel="Held-out masked loss")
    axes.grid(alpha=0.3)
    axes.legend()
    save_figure(figure, f"{folder}/small-budget.png")


def fine_tuned(folder: Path) -> None:
    for recipe in _RECIPES:
        start = _pretrained(folder, recipe)
        for task in _TASKS:
            _fine_tune(folder, recipe, start, task)


def mini(folder: Path) -> None:
    for recipe in _RECIPES:
        _pretrained(folder, recipe, size="mini")


def longer(folder: Path) -> None:
    for recipe in _RECIPES:
        _pretrained(folder, recipe, times=5)


if __name__ == "__main__":
    scratch, names = Path(sys.argv[1]), sys.argv[2:]
    _write_records(scratch)
    for part in (curves, fine_tuned, mini, longer):
        if part.__name__ in names or not names:
            part(scratch)
