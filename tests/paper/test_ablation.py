import json
import statistics

import pytest
from helpers import TF1, model_bytes, scores, write
from samples import ROWS, read_csv, write_squad_v1, write_task


@pytest.fixture
def flags(tmp_path):
    rows = "".join(f"{text}\t{int(label == 'boat')}\n" for text, label in ROWS)
    for name in ("train", "dev"):
        write(tmp_path / f"glue/SST-2/{name}.tsv", "sentence\tlabel\n" + rows)
    return {
        "input_file": TF1 / "pretrain.tfrecord",
        "bert_config_file": TF1 / "bert_config.json",
        "num_hidden_layers": 1,
        "output_dir": tmp_path / "out",
        "data_dir": tmp_path / "glue",
        "task_names": "sst-2",
        "max_seq_length": 32,
        "num_train_steps": 2,
        "num_warmup_steps": 1,
        "finetuning_learning_rate": 1e-2,
        "finetuning_batch_size": 4,
        "max_finetuning_steps": 3,
        "num_restarts": 2,
        "initialization": "neighbours",
    }


@pytest.mark.slow
def test_one_command_trains_every_variant_and_tabulates_their_runs(cli, refused, flags, tmp_path):
    cli("ablate", **flags)
    out = flags["output_dir"]
    folders = {
        "BERT": ("bert/SST-2", True, False, 0),
        "No NSP": ("no-nsp/SST-2", False, False, 0),
        "Left-to-right, no NSP": ("left-to-right/SST-2", False, True, 0),
        "The same + BiLSTM": ("left-to-right/SST-2-bilstm", False, True, 1),
    }
    table = read_csv(out / "ablation.tsv", delimiter="\t")
    assert table[0] == ["variant", "SST-2 accuracy"] and [name for name, _ in table[1:]] == list(folders)
    for name, cell in table[1:]:
        folder, next_sentence, causal, bilstms = folders[name]
        runs = [out / f"{folder}-seed-{seed}" for seed in (12345, 12346)]
        points = [100 * scores(run)["eval_accuracy"] for run in runs]
        assert cell == f"{statistics.mean(points):.1f} ± {statistics.stdev(points):.1f}"
        assert model_bytes(runs[0]) != model_bytes(runs[1]) and scores(runs[0])["global_step"] == 3
        assert not (runs[0] / "checkpoints").exists()
        before, after = (
            json.loads((run / "model/config.json").read_text()) for run in (runs[0].parent / "pretraining", runs[0])
        )
        assert before["bert_tf"]["head"]["next_sentence"] == next_sentence
        assert '"initialization": "neighbours"' in (runs[0].parent / "pretraining/run.json").read_text()
        assert (after["is_decoder"], after["bert_tf"]["head"]["bilstm_layers"]) == (causal, bilstms)
    assert len(read_csv(out / "runs.tsv", delimiter="\t")) == 1 + 4 * 2
    assert (out / "ablation.png").read_bytes().startswith(b"\x89PNG")

    squad = dict.fromkeys(("squad_train_file", "squad_eval_file"), write_squad_v1(tmp_path / "squad.json"))
    assert cli("ablate", **flags | squad | {"data_dir": None, "num_restarts": 1}).count("already finished") == 3
    cells = [cell for _, cell in read_csv(out / "ablation.tsv", delimiter="\t")]
    runs = [out / f"{folder.replace('SST-2', 'SQuAD')}-seed-12345" for folder, *_ in folders.values()]
    assert cells == ["SQuAD f1", *(f"{scores(run)['f1']:.1f}" for run in runs)]
    assert "num_train_steps (was 2, now 3)" in refused("ablate", **flags | {"num_train_steps": 3})


def test_a_fault_in_any_tasks_files_is_refused_before_pre_training(refused, flags, tmp_path):
    assert "MRPC" in refused("ablate", **flags | {"task_names": "SST-2,MRPC"})
    version_2 = write_task("squad", tmp_path)[1]["train_file"]
    assert "data.json" in refused("ablate", **flags, squad_train_file=version_2, squad_eval_file=version_2)
    assert "no task" in refused("ablate", **flags | {"data_dir": None})
    assert not flags["output_dir"].exists()
