"""The manual's commands as they are printed, and the original's as its users type them."""

import inspect
import json
import os
import re
import runpy
import shlex
import shutil
import subprocess
import sys

import pytest
from helpers import FIT, NEW_MODEL, ROOT, TF1, TINY, alike, hub, lacking, run_fresh, scores, write
from samples import ROWS, read_csv, write_squad_v1, write_task
from servers import as_process

import bert_tf
from bert_tf import tasks
from bert_tf.arguments import FineTuneArguments
from bert_tf.cli import flags
from bert_tf.cli.main import COMMANDS, main
from bert_tf.keywords import keywords_of
from bert_tf.server.options import ServerOptions
from bert_tf.tasks.lookup import load_reader
from bert_tf.tasks.options import FineTuning
from bert_tf.weights import heads
from data_prep.options import text

_COMMAND = re.compile(r"(echo '.*' \| )?(python \w+\.py|bert-tf) ")


def commands_in(page):
    blocks = re.findall(r"```sh\n(.*?)```", page.read_text().replace("\\\n", " "), re.DOTALL)
    lines = [line.strip() for block in blocks for line in block.splitlines()]
    return [line for line in lines if _COMMAND.match(line)]


@pytest.fixture
def shell(tmp_path, monkeypatch, capsys):
    """Runs one line in an empty folder, and returns its output."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "recipes").symlink_to(ROOT / "recipes")
    stdin = os.dup(0)

    def run(line, with_messages=False):
        words = shlex.split(line, comments=True)
        if words[0] == "head":
            return "".join((tmp_path / words[2]).read_text().splitlines(True)[: -int(words[1])])
        if words[0] == "echo":
            with write(tmp_path / "stdin", words[1]).open() as file:
                os.dup2(file.fileno(), 0)
            words = words[3:]
        if words[0] == "bert-tf":
            code = main(words[1:])
        else:
            monkeypatch.setattr(sys, "argv", words[1:])
            with pytest.raises(SystemExit) as exit:
                runpy.run_path(str(ROOT / words[1]), run_name="__main__")
            code = exit.value.code
        output = capsys.readouterr()
        assert code == 0, f"{line}\n{output.err}"
        return output.err + output.out if with_messages else output.out

    yield run
    os.dup2(stdin, 0)
    os.close(stdin)


def readmes_request(serve, folder):
    """Only the port differs from the README."""
    curl = re.search(f"{serve}\n(curl .*)", (ROOT / "README.md").read_text())[1]
    shutil.which("curl") or lacking("there is no curl on PATH")
    with as_process(shlex.split(serve)[1:], folder / "log", cwd=folder) as client:
        words = shlex.split(
            curl.replace(f":{ServerOptions().port}/", f":{client.url.rpartition(':')[2]}/"), comments=True
        )
        return subprocess.run(
            words, capture_output=True, text=True, check=True, env={"PATH": os.environ["PATH"]}
        ).stdout


@pytest.mark.slow
def test_the_readmes_recipes_run(shell, tmp_path):
    (tmp_path / "docs").symlink_to(ROOT / "docs")
    write_squad_v1(tmp_path / "train-v1.1.json")
    write_squad_v1(tmp_path / "dev-v1.1.json")
    write(tmp_path / "texts/corpus.txt", (TF1 / "corpus.txt").read_text())
    outputs = []
    for line in commands_in(ROOT / "README.md"):
        if line.startswith("bert-tf serve"):
            outputs.append(readmes_request(line, tmp_path))
            continue
        small = " --num_train_steps=2 --train_batch_size=2 --max_eval_steps=1" * ("run_pretraining" in line)
        outputs.append(shell(line + small))
    label, answer = (json.loads(output) for output in outputs if output)
    assert label["predictions"][0]["label"] == "delivery"
    assert answer["answer"] and answer["answer"] == "It is in Oslo."[answer["start"] : answer["end"]]
    assert scores(tmp_path / "pretrained")["global_step"] == 2


def python_in(page, heading):
    return re.search(r"```python\n(.*?)```", page.read_text().partition(heading)[2], re.DOTALL)[1]


@pytest.mark.slow
def test_the_readmes_python_goes_from_a_data_frame_to_a_served_model(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "docs").symlink_to(ROOT / "docs")
    names = {}
    exec(python_in(ROOT / "README.md", "# bert-tf").replace("sentence-transformers/all-MiniLM-L6-v2", str(TF1)), names)
    assert names["model"].scores["eval_examples"] == 32 and sorted(os.listdir()) == ["docs", "export"]
    assert alike(bert_tf.load("export").predict("A fine film."), names["model"].predict("A fine film."))


def examples_in(page):
    """Each command that starts with $, and the output that the page shows for it."""
    blocks = re.findall(r"```console\n(.*?)```", page.read_text(), re.DOTALL)
    return [pair for block in blocks for pair in re.findall(r"^\$ ((?:.*\\\n)*.*)\n((?:(?!\$ ).*\n)*)", block, re.M)]


def without_progress_bars(output):
    return "".join(
        f"{line.rstrip()}\n"
        for line in re.split(r"[\r\n]+", output)
        if line.strip() and "s]" not in line[-3:] and "%|" not in line
    )


def assert_shows(found, shown):
    """The words are the same, and the numbers are close. A ... in the manual stands for anything."""
    pieces = re.split(r"(\.\.\.|-?\d[\d,]*(?:\.\d+)?(?:e-?\d+)?)", " ".join(shown.split()))
    marks = [piece for piece in pieces[1::2] if piece != "..."]
    pattern = "".join(
        re.escape(piece) if at % 2 == 0 else ".*?" if piece == "..." else r"(-?\d[\d,]*(?:\.\d+)?(?:e-?\d+)?)"
        for at, piece in enumerate(pieces)
    )
    match = re.fullmatch(pattern, " ".join(found.split()))
    assert match, f"The manual shows\n{shown}\nbut it printed\n{found}"
    numbers = [[float(each.replace(",", "")) for each in side] for side in (match.groups(), marks)]
    assert numbers[0] == pytest.approx(numbers[1], rel=0.05, abs=0.1), found


PAGES = [page for page in sorted((ROOT / "docs").glob("*.md")) if examples_in(page) or page.name == "python.md"]


@pytest.mark.slow
@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_a_pages_examples_print_what_it_shows(shell, tmp_path, page):
    hub(TINY)
    shutil.copytree(ROOT / "docs/examples", tmp_path, dirs_exist_ok=True)
    for command, shown in examples_in(page):
        assert_shows(without_progress_bars(shell(command.replace("\\\n", " "), with_messages=True)), shown)
    names = {}
    for code in re.findall(r"```python\n(.*?)```", page.read_text().partition("## In your own Keras")[0], re.DOTALL):
        exec(code, names)


@pytest.mark.slow
def test_the_notebook_runs_and_prints_what_it_shows(tmp_path, monkeypatch, capsys):
    hub(TINY)
    monkeypatch.chdir(tmp_path)
    (tmp_path / "examples").symlink_to(ROOT / "docs/examples")
    names = {}
    for cell in json.loads((ROOT / "docs/tour.ipynb").read_text())["cells"]:
        if cell["cell_type"] == "code":
            exec("".join(cell["source"]), names)
            assert_shows(capsys.readouterr().out, "".join(cell["outputs"][0]["text"]))


def test_the_reference_of_options_is_current():
    reference = runpy.run_path(str(ROOT / "docs/write_options.py"))
    assert reference["PAGE"].read_text() == reference["page"](), "Run: make docs"


def test_the_reference_has_every_flag_of_the_help(capsys):
    sections = dict(re.findall(r"^## (.*)\n((?:(?!## ).*\n)*)", (ROOT / "docs/options.md").read_text(), re.M))
    for name in COMMANDS:
        main([name, "--help"])
        in_help = re.findall(r"^  (--\w+)", capsys.readouterr().out, re.M)
        assert in_help and [flag for flag in in_help if f"`{flag}`" not in sections[name]] == []


def test_the_readme_lists_every_page():
    listed = set(re.findall(r"\(docs/([\w-]+\.md)\)", (ROOT / "README.md").read_text()))
    assert listed == {page.name for page in (ROOT / "docs").glob("*.md")}


def test_every_link_in_the_manual_leads_somewhere():
    for page in [ROOT / "README.md", ROOT / "CHANGELOG.md", *(ROOT / "docs").glob("*.md")]:
        for path, _, anchor in (link.partition("#") for link in re.findall(r"\]\(([a-z#][^)]*)\)", page.read_text())):
            target = page.parent / path if path else page
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.M) if anchor else ()
            anchors = [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]
            assert target.exists() and (not anchor or anchor in anchors), (page.name, path, anchor)


@pytest.mark.slow
def test_the_keras_recipe_fits_on_raw_text_with_no_warning(tmp_path):
    code = python_in(ROOT / "docs/python.md", "## In your own Keras model").replace(
        "google/bert_uncased_L-2_H-128_A-2", str(TF1)
    )
    result = run_fresh(f"{code}\nassert model.history.history['loss'][-1] > 0", cwd=tmp_path)
    assert result.stderr == "" and "Epoch 3/3" in result.stdout


@pytest.mark.slow
def test_a_task_of_one_file_and_one_row_trains_scores_predicts_and_exports(tmp_path, monkeypatch):
    page = ROOT / "docs/architecture.md"
    write(tmp_path / "word_count/reader.py", python_in(page, "## Adding a task"))
    write(tmp_path / "word_count/answerer.py", python_in(page, "so `answerer.py` beside it"))
    write(tmp_path / "word_count/problem.py", python_in(page, "are in `problem.py`"))
    write(tmp_path / "word_count/task.py", python_in(page, "The rest is `task.py`"))
    row = eval(f"{{{python_in(page, 'one row of `HEADS`')}}}", vars(heads))
    monkeypatch.setattr(tasks, "__path__", [*tasks.__path__, str(tmp_path)])
    monkeypatch.setitem(heads.HEADS, "word_count", row["word_count"])
    rows = [{"text": "dog " * count} for count in range(1, 5)] * 8
    options = FIT | NEW_MODEL | {"num_train_epochs": 60, "max_seq_length": 8}
    model = bert_tf.fine_tune(None, rows, eval=rows, task="word_count", output_dir=tmp_path / "run", **options)
    assert model.scores["eval_closeness"] > -0.3 and model.evaluate(rows) == pytest.approx(model.scores, abs=1e-5)
    model.export(tmp_path / "export")
    for each in (model, bert_tf.load(tmp_path / "run"), bert_tf.load(tmp_path / "export")):
        assert (each.task, round(each.predict("dog dog dog")["words"])) == ("word_count", 3)
        assert each.evaluate(rows)["eval_closeness"] == pytest.approx(model.scores["eval_closeness"], abs=1e-5)


def test_a_new_tasks_option_is_a_keyword_with_no_second_table(monkeypatch):
    class Counting(FineTuning):
        """Counting"""

        unit: str = text("words", "What to count.")

    monkeypatch.setattr(load_reader("multiple_choice"), "options_class", Counting)
    function = keywords_of(FineTuneArguments)(lambda **options: None)
    assert "unit: What to count." in function.__doc__ and "unit" in inspect.signature(function).parameters


def test_every_command_in_the_manual_parses(shell, monkeypatch):
    class Parsed(Exception):
        pass

    def parse_only(*arguments):
        for name, value in parse(*arguments).items():
            if "://" not in str(value):
                arguments[1][name].checked(name, value)
        raise Parsed

    parse = flags._parse
    monkeypatch.setattr(flags, "_parse", parse_only)
    lines = [line for page in sorted((ROOT / "docs").glob("*.md")) for line in commands_in(page) if "$" not in line]
    assert len(lines) > 30
    for line in lines:
        with pytest.raises(Parsed):
            shell(line)


@pytest.fixture
def original(tmp_path):
    """The flags for a TF1 checkpoint that has nothing beside it."""
    (tmp_path / "weights").mkdir()
    for path in TF1.glob("*.ckpt*"):
        shutil.copy(path, tmp_path / "weights")
    prefix = next((tmp_path / "weights").glob("*.index")).with_suffix("")
    return f"--vocab_file={TF1}/vocab.txt --bert_config_file={TF1}/bert_config.json --init_checkpoint={prefix}"


@pytest.mark.slow
def test_the_originals_mrpc_lines(shell, original, tmp_path):
    rows = "".join(f"{index % 2}\t1\t2\t{text}\t{text}\n" for index, (text, _) in enumerate(ROWS[:16]))
    for name, first in (("train", "Quality"), ("dev", "Quality"), ("test", "index")):
        write(tmp_path / f"MRPC/{name}.tsv", f"{first}\t#1 ID\t#2 ID\t#1 String\t#2 String\n{rows}")
    common = f"python run_classifier.py --task_name=MRPC --data_dir=MRPC {original} --max_seq_length=32"
    shell(
        f"{common} --do_train=true --do_eval=true --train_batch_size=8 --learning_rate=2e-5 --num_train_epochs=3.0 "
        "--output_dir=out/"
    )
    assert scores(tmp_path / "out")["global_step"] == 6
    shell(f"{common} --do_predict=true --output_dir=out/")
    shell(f"{common} --do_predict=true --init_checkpoint=out/model.ckpt-6 --output_dir=other/")
    results = [read_csv(tmp_path / name / "test_results.tsv", delimiter="\t") for name in ("out", "other")]
    assert results[0] == results[1] and [len(row) for row in results[0]] == [2] * 16


@pytest.mark.slow
@pytest.mark.parametrize("version_2", [False, True])
def test_the_originals_squad_lines(shell, original, tmp_path, version_2):
    path = write_task("squad", tmp_path)[1]["train_file"] if version_2 else write_squad_v1(tmp_path / "data.json")
    common = (
        f"python run_squad.py {original} --train_file={path} --do_predict=True --predict_file={path} "
        "--train_batch_size=4 --learning_rate=3e-5 --num_train_epochs=2.0 --max_seq_length=32 --doc_stride=16 "
        "--output_dir=out/ --use_tpu=False" + " --version_2_with_negative=True" * version_2
    )
    shell(f"{common} --do_train=True")
    first = json.loads((tmp_path / "out/predictions.json").read_text())
    shell(f"{common} --do_train=False" + " --null_score_diff_threshold=-100" * version_2)
    second = json.loads((tmp_path / "out/predictions.json").read_text())
    assert first and second == (dict.fromkeys(first, "") if version_2 else first)
    assert (tmp_path / "out/null_odds.json").exists() == version_2


@pytest.mark.slow
def test_the_originals_pre_training_and_feature_lines(shell, original, tmp_path):
    shape = "--max_seq_length=32 --max_predictions_per_seq=5"
    shell(
        f"python create_pretraining_data.py --input_file={TF1}/corpus.txt --output_file=examples.tfrecord {shape} "
        f"--vocab_file={TF1}/vocab.txt --do_lower_case=True --masked_lm_prob=0.15 --random_seed=12345 --dupe_factor=5"
    )
    shell(
        f"python run_pretraining.py --input_file=examples.tfrecord --output_dir=out --do_train=True --do_eval=True "
        f"{original.split(' ', 1)[1]} --train_batch_size=32 {shape} --num_train_steps=20 --num_warmup_steps=10 "
        "--learning_rate=2e-3"
    )
    assert scores(tmp_path / "out")["global_step"] == 20
    write(tmp_path / "input.txt", "who walks ? ||| the keeper walks\n")
    features = f"python extract_features.py --input_file=input.txt {original} --layers=-1,-2 --max_seq_length=32"
    shell(f"{features} --batch_size=8 --output_file=before.jsonl")
    shell(f"{features} --init_checkpoint=out/model.ckpt-20 --output_file=after.jsonl")
    before, after = (json.loads((tmp_path / f"{name}.jsonl").read_text())["features"] for name in ("before", "after"))
    assert [entry["token"] for entry in before] == [entry["token"] for entry in after] and before != after
