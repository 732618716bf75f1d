"""The project's own rules: import direction, light start-up, the original's flags, and stored formats."""

import ast
import importlib
import re
import shutil
import subprocess
import sys
from collections import Counter

import pytest
from helpers import ROOT, data, run_fresh, write

from bert_tf.arguments import AnyTask
from bert_tf.cli.main import COMMANDS, main
from bert_tf.tasks.lookup import load_reader
from bert_tf.weights.heads import HEADS

SCRIPTS = [
    "create_pretraining_data",
    "run_pretraining",
    "run_classifier",
    "run_squad",
    "run_swag",
    "run_ner",
    "extract_features",
]
TRAINING = (
    "train_batch_size=32 learning_rate=5e-05 save_checkpoints_steps=1000 iterations_per_loop=1000 do_train=false "
)
TRAINING += (
    "use_tpu=false tpu_name tpu_zone gcp_project master num_tpu_cores=8 bert_config_file output_dir init_checkpoint "
)
TUNING = (
    TRAINING
    + "vocab_file do_lower_case num_train_epochs=3.0 warmup_proportion=0.1 predict_batch_size=8 do_predict=false "
)
ORIGINAL_FLAGS = {
    "create-pretraining-data": "input_file output_file vocab_file do_lower_case do_whole_word_mask=false "
    "max_seq_length=128 "
    "max_predictions_per_seq=20 random_seed=12345 dupe_factor=10 masked_lm_prob=0.15 short_seq_prob=0.1",
    "pretrain": TRAINING + "input_file max_seq_length max_predictions_per_seq do_eval=false eval_batch_size=8 "
    "num_train_steps=100000 num_warmup_steps=10000 max_eval_steps=100",
    "classify": TUNING + "data_dir task_name max_seq_length=128 do_eval=false eval_batch_size=8",
    "squad": TUNING + "train_file predict_file max_seq_length=384 doc_stride=128 max_query_length=64 n_best_size=20 "
    "max_answer_length=30 verbose_logging=false version_2_with_negative null_score_diff_threshold=0.0",
    "features": "input_file output_file bert_config_file init_checkpoint vocab_file layers=-1,-2,-3,-4 "
    "max_seq_length=128 do_lower_case batch_size=32 use_tpu=false master num_tpu_cores=8 use_one_hot_embeddings=false",
}


def import_faults(root):
    """The broken contracts of `pyproject.toml`, and any circle of modules. A task counts as imported by its loader."""
    code = """
import graphlib, grimp
from importlinter.cli import lint_imports
lint_imports(no_cache=True)
graph = grimp.build_graph("bert_tf", "data_prep", cache_dir=None)
imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
imports["bert_tf.tasks.loading"] |= graph.find_matching_modules("bert_tf.tasks.*.task")
try:
    graphlib.TopologicalSorter(imports).prepare()
except graphlib.CycleError as error:
    print("CIRCLE", error.args[1])
"""
    output = run_fresh(code, cwd=root, env={"COLUMNS": "200"}).stdout
    assert "Contracts:" in output, output
    return [line for line in output.splitlines() if re.search("BROKEN|CIRCLE", line)]


def test_imports_point_one_way():
    assert import_faults(ROOT) == []


@pytest.mark.slow
@pytest.mark.parametrize(
    ("path", "line", "faults"),
    [
        ("bert_tf/model/names.py", "from bert_tf import api", ["BROKEN", "CIRCLE"]),
        ("bert_tf/weights/depth.py", "def late():\n    import bert_tf.tasks", ["BROKEN"]),
        ("bert_tf/tasks/entities/pipeline.py", "from bert_tf.tasks.loading import load_task", ["CIRCLE"]),
        ("bert_tf/inference/inputs.py", "import keras", ["BROKEN"]),
        ("data_prep/io/memory.py", "import bert_tf.model", ["BROKEN"]),
    ],
)
def test_an_import_that_points_the_wrong_way_is_found(tmp_path, path, line, faults):
    for package in ("bert_tf", "data_prep"):
        shutil.copytree(ROOT / package, tmp_path / package, ignore=shutil.ignore_patterns("__pycache__"))
    shutil.copy(ROOT / "pyproject.toml", tmp_path)
    write(tmp_path / path, f"{(ROOT / path).read_text()}\n{line}\n")
    assert set(re.findall("BROKEN|CIRCLE", " ".join(import_faults(tmp_path)))) == set(faults)


def test_no_class_name_stands_twice():
    paths = [*(ROOT / "data_prep").rglob("*.py"), *(ROOT / "bert_tf").rglob("*.py")]
    names = Counter(name for path in paths for name in re.findall(r"^class (\w+)", path.read_text(), re.MULTILINE))
    assert "BertEncoder" in names and [name for name, times in names.items() if times > 1] == []


def test_only_the_commands_spell_flags():
    paths = [*(ROOT / "data_prep").rglob("*.py"), *(ROOT / "bert_tf").rglob("*.py")]
    spelling = [path for path in paths if re.search(r"(?<![\w!-])--[a-z{]", path.read_text())]
    assert spelling and {path.parent.name for path in spelling} == {"cli"}


def test_the_general_layers_name_no_task():
    """Only the table of heads does. Any model can be a sentence encoder, so a few more files know that task."""
    paths = [
        path
        for layer in ("model", "weights", "training", "inference", "export")
        for path in ROOT.glob(f"bert_tf/{layer}/**/*.py")
    ]
    naming, headless = set(), set()
    for path in [*paths, ROOT / "bert_tf/predictor.py", *ROOT.glob("bert_tf/engines/*.py")]:
        nodes = list(ast.walk(ast.parse(path.read_text())))
        strings = {node.value for node in nodes if isinstance(node, ast.Constant)}
        outputs = (
            {"embedding"} if path.name in ("predictor.py", "keras_model.py", "runtimes.py", "onnx_hf.py") else set()
        )  # The output of that name.
        if strings & {"fill_mask", *HEADS} - outputs:
            naming.add(path.name)
        if any(isinstance(node, ast.Name) and node.id == "HEADLESS" for node in nodes):
            headless.add(f"{path.parent.name}/{path.name}")
    assert naming == {"heads.py"}
    assert headless == {"weights/heads.py", "bert_tf/predictor.py", "engines/keras_model.py", "formats/onnx_hf.py"}


@pytest.mark.slow
def test_data_prep_and_every_commands_flags_load_without_tensorflow():
    code = """
import importlib, pkgutil, sys, bert_tf.cli, data_prep
for package in (data_prep, bert_tf.cli):
    for module in pkgutil.walk_packages(package.__path__, package.__name__ + "."):
        importlib.import_module(module.name)
assert not {"tensorflow", "keras"} & sys.modules.keys()
"""
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.slow
@pytest.mark.parametrize("script", SCRIPTS)
def test_each_script_has_help(script):
    result = subprocess.run(
        [sys.executable, ROOT / f"{script}.py", "--help"], capture_output=True, text=True, check=True
    )
    assert "--vocab_file" in result.stdout and not result.stderr


@pytest.mark.parametrize("command", ORIGINAL_FLAGS)
def test_the_originals_flags_have_the_originals_defaults(command, capsys):
    assert main([command, "--help"]) == 0
    assert set(ORIGINAL_FLAGS[command].split()) <= set(re.findall(r"^  --(\S+)", capsys.readouterr().out, re.MULTILINE))


def test_the_manual_names_only_flags_that_exist(capsys):
    for command in COMMANDS:
        importlib.import_module(f"bert_tf.cli.{command.replace('-', '_')}").main(["--help"])
    known = set(re.findall(r"--(\w+)", capsys.readouterr().out))
    of_other_programs = {
        "help",
        "project",
        "region",
        "temp_location",
        "sdk_container_image",
        "rm",
        "mount",
        "data",
        "zone",
        "runner",
        "enable_batching",
        "rest_api_timeout_in_ms",
        "enable_per_model_batching_parameters",
    }
    for path in [ROOT / "README.md", *(ROOT / "docs").glob("*.md")]:
        lines = [line for line in path.read_text().splitlines() if "benchmarks" not in line and "gcloud" not in line]
        assert set(re.findall(r"(?<![\w-])--([a-z]\w+)", "\n".join(lines))) <= known | of_other_programs, path


@pytest.mark.slow
def test_the_demo_answers_its_question(cli, tmp_path, capsys):
    cli("demo", output_dir=tmp_path)
    assert capsys.readouterr().out.endswith("Answer: grey granite\n")


def test_missing_data_skips_a_test_but_fails_it_in_ci(monkeypatch, tmp_path):
    monkeypatch.setenv("BERT_TF_DATA", str(tmp_path / "absent"))
    monkeypatch.delenv("BERT_TF_NO_SKIPS", raising=False)
    with pytest.raises(pytest.skip.Exception):
        data("glue")
    name, value = re.search(r"^export (\w+)=(.*)", (ROOT / ".ci/run").read_text(), re.MULTILINE).groups()
    monkeypatch.setenv(name, value)
    with pytest.raises((pytest.fail.Exception, pytest.skip.Exception)) as outcome:
        data("glue")
    assert outcome.type is pytest.fail.Exception


@pytest.mark.parametrize("task", HEADS)
def test_type_checkers_know_the_options_of_every_task(task):
    assert issubclass(AnyTask, load_reader(task).options_class)
