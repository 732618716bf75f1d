"""Nothing leaves the machine but the download of a model that the user named."""

import pytest
from helpers import NEW_MODEL, TF1, run_fresh
from samples import ROWS, write_csv

import bert_tf
from bert_tf.weights import hub
from data_prep.io.console import InputError

# Python's sockets raise before they connect. A library's own code could go around them, so such a library is not
# imported at all unless its telemetry is off.
GUARDED = """
import os, sys
for name in ("ORT_DISABLE_TELEMETRY", "HF_HUB_DISABLE_TELEMETRY"):
    os.environ.pop(name, None)
SETTINGS = {"onnxruntime": "ORT_DISABLE_TELEMETRY", "huggingface_hub": "HF_HUB_DISABLE_TELEMETRY"}
faults = []

def guard(event, arguments):
    is_on = event == "import" and arguments[0] in SETTINGS and os.environ.get(SETTINGS[arguments[0]]) != "1"
    reports = event == "import" and arguments[0] == "openvino" and sys.modules.get("openvino_telemetry", 1)
    if is_on or reports or event in ("socket.connect", "socket.sendto", "socket.getaddrinfo", "socket.gethostbyname"):
        faults.append((event, arguments[:2]))
        raise RuntimeError(faults)

def sockets():
    links = (os.readlink(entry.path) for entry in os.scandir("/proc/self/fd") if os.path.exists(entry.path))
    return {link for link in links if link.startswith("socket:")}

sys.addaudithook(guard)
before = sockets()
import bert_tf
model = bert_tf.fine_tune(sys.argv[1], sys.argv[2], max_steps=1, eval_fraction=0, output_dir="run")
for format, runtimes in (("saved_model", [None]), ("onnx", ["onnxruntime", "openvino"]), ("litert", [None])):
    folder = model.export(format, format=format)
    for runtime in runtimes:
        assert bert_tf.load(folder, runtime=runtime).predict("the boat")["label"]
folder = model.export("static", format="openvino", quantize="int8", eval_file=sys.argv[2])
assert bert_tf.load(folder).predict("the boat")["label"]
import bert_tf.weights.hub
assert not faults and sockets() <= before and {*SETTINGS, "openvino"} <= sys.modules.keys(), faults
"""


@pytest.mark.slow
def test_training_exporting_and_answering_open_no_connection_and_write_no_path(tmp_path):
    run_fresh(GUARDED, TF1, write_csv(tmp_path / "t.csv", ["text", "label"], ROWS), cwd=tmp_path)
    for path in (path for path in tmp_path.rglob("*") if path.is_file()):
        assert not any(str(folder).encode() in path.read_bytes() for folder in (tmp_path, TF1.parents[2])), path


@pytest.mark.slow
def test_reports_name_files_without_their_folders(cli, pretraining, tmp_path):
    cli("pretrain", **pretraining, eval_file=pretraining["input_file"])
    table = write_csv(tmp_path / "reviews.csv", ["text", "label"], ROWS)
    cli("classify", **NEW_MODEL, train_file=table, do_train=True, max_steps=1, output_dir=tmp_path / "tuned")
    for run, name in (("run", "pretrain.tfrecord"), ("tuned", "reviews.csv")):
        page = (tmp_path / run / "report.html").read_text()
        assert name in page and str(tmp_path) not in page and str(TF1) not in page


def test_a_mistyped_local_name_is_not_sent_to_the_hub(monkeypatch):
    monkeypatch.setattr(hub, "fetched", lambda *_: pytest.fail("The hub was asked."))
    with pytest.raises(InputError, match="reviews does not exist"):
        bert_tf.load("reviews")
    assert all(map(hub.looks_like_hub_name, ["bert-base-uncased", "roberta-base@main", "owner/name"]))
