"""Object stores: the real s3fs against `moto` on loopback."""

import json
import os
import shutil
import socket
import subprocess
import sys
import time
import uuid

import fsspec
import pytest
from helpers import FIXTURES, SAMPLE, SHALLOW, TF1, finish, model_bytes, refused_afresh, signal_after_step, spawn, write

import bert_tf
from data_prep.io import atomic, files, ownership
from data_prep.pretraining import pipeline


@pytest.fixture(scope="module")
def store():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    command = [sys.executable, "-m", "moto.server", "-H", "127.0.0.1", "-p", str(port)]
    with (
        subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as server,
        pytest.MonkeyPatch.context() as patch,
    ):
        try:
            for name in [name for name in os.environ if name.startswith("AWS_")]:
                patch.delenv(name)
            patch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{port}")
            patch.setenv("AWS_ACCESS_KEY_ID", "dummy")
            patch.setenv("AWS_SECRET_ACCESS_KEY", "dummy")
            patch.setenv("AWS_DEFAULT_REGION", "us-east-1")
            patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
            patch.setenv("no_proxy", f"127.0.0.1,{os.environ.get('no_proxy', '')}")
            for _ in range(600):
                with socket.socket() as client:
                    if not client.connect_ex(("127.0.0.1", port)):
                        break
                time.sleep(0.1)
            fsspec.get_filesystem_class("s3").clear_instance_cache()
            yield fsspec.filesystem("s3", use_listings_cache=False)
        finally:
            server.kill()


@pytest.fixture
def bucket(store):
    name = uuid.uuid4().hex
    store.mkdir(name)
    return f"s3://{name}"


def test_ranges_globs_and_folders_work_as_on_a_disk(bucket, tmp_path):
    for root in (bucket, str(tmp_path)):
        with atomic.new_folder(f"{root}/a", marker="x.txt") as staged:
            for name in ("x.txt", "deep/y.txt", ".hidden"):
                atomic.write_bytes(f"{staged}/{name}", bytes(range(200)))
        assert files.read_range(f"{root}/a/x.txt", 5, 9) == bytes([5, 6, 7, 8])
        assert files.names_in(f"{root}/a") == [".hidden", "deep", "x.txt"]
        assert files.expand(f"{root}/a", "") == [f"{root}/a/deep/y.txt", f"{root}/a/x.txt"]
        assert files.expand(f"{root}/*/x*,{root}/**/y.txt", "") == [f"{root}/a/x.txt", f"{root}/a/deep/y.txt"]
        ownership.remove_ours(f"{root}/a", marker="x.txt")
        assert files.names_in(root) == []


@pytest.mark.slow
@pytest.mark.parametrize("place", ["disk", "memory", "s3"])
@pytest.mark.parametrize("name", ["r[1]", "r?", "r*"])
def test_a_path_that_looks_like_a_pattern_means_only_itself(bucket, tmp_path, place, name):
    root = {"disk": str(tmp_path), "memory": f"memory://{tmp_path.name}", "s3": bucket}[place]
    atomic.write_bytes(f"{root}/r1/step-1/x", b"other")
    atomic.write_bytes(f"{root}/r1/y", b"other")
    with atomic.new_folder(f"{root}/{name}/step-1", marker="x") as staged:
        atomic.write_bytes(f"{staged}/x", b"own")
        atomic.write_bytes(f"{staged}/deep/{name}", b"own")
    atomic.write_bytes(f"{root}/{name}/y", b"own")
    files.rename(f"{root}/{name}/y", f"{root}/{name}/z")

    own = f"{root}/{name}/z"
    assert files.read_bytes(own) == files.read_range(own, 0, 3) == b"".join(files.read_pieces(own)) == b"own"
    assert files.size(own) == 3 and files.expand(own, "") == [own]
    assert files.names_under(f"{root}/{name}") == [f"step-1/deep/{name}", "step-1/x", "z"]
    files.remove(f"{root}/{name}/step-1")
    assert files.names_in(f"{root}/{name}") == ["z"]
    for _ in range(2):
        files.remove(f"{root}/{name}")
    assert files.names_in(root) == ["r1"] and files.names_under(root) == ["r1/step-1/x", "r1/y"]


@pytest.mark.slow
def test_a_folders_placeholder_is_not_its_content(store, bucket, monkeypatch):
    def ls_as_gcsfs(path, detail):
        listed = [entry | {"type": "directory"} if entry["name"].endswith("/") else entry for entry in ls(path, True)]
        listed = [entry | {"name": entry["name"].rstrip("/")} for entry in listed]
        return listed if detail else [entry["name"] for entry in listed]

    ls = store.ls
    for key in ("empty/", "full/", "full/full", "r[1]/"):
        store.call_s3("put_object", Bucket=bucket.removeprefix("s3://"), Key=key)
    for listing in (ls, ls_as_gcsfs):
        monkeypatch.setattr(store, "ls", listing)
        assert not atomic.is_taken(f"{bucket}/empty") and not atomic.is_taken(f"{bucket}/empty/")
        assert files.names_under(bucket) == ["full/full"]
    files.remove(f"{bucket}/r[1]")
    assert files.names_in(bucket) == ["empty", "full"]


def test_listing_more_files_takes_no_more_requests(store, bucket, monkeypatch):
    requests, call = [], store._call_s3
    monkeypatch.setattr(store, "_call_s3", lambda *args, **more: requests.append(args[0]) or call(*args, **more))

    def requests_for(count):
        store.pipe({f"{bucket}/a/{folder}{index}.txt": b"x" for folder in ("", "deep/") for index in range(count)})
        requests.clear()
        assert len(files.names_under(f"{bucket}/a")) == 2 * count
        for pattern, folders in (("a", 2), ("a/*", 2), ("a/**", 2), ("**/*.txt", 2), ("a/*/*.txt", 1)):
            assert len(files.expand(f"{bucket}/{pattern}", "")) == folders * count
        return len(requests)

    assert requests_for(1) == requests_for(5) > 0


@pytest.mark.slow
def test_the_main_job_runs_with_every_path_on_a_store(cli, store, bucket, tmp_path):
    store.put(str(TF1), f"{bucket}/tf1", recursive=True)
    store.put(str(SAMPLE / "squad.json"), f"{bucket}/squad.json")
    logs = {}
    for root, source in ((bucket, f"{bucket}/tf1"), (tmp_path, TF1)):
        text = {"input_file": f"{source}/corpus.txt", "vocab_file": f"{source}/vocab.txt", "max_seq_length": 32}
        cli("create-pretraining-data", **text, output_file=f"{root}/records/r", num_shards=2, num_workers=1)
        flags = {"input_file": f"{root}/records/r*", "init_checkpoint": source, "output_dir": f"{root}/run"}
        flags |= {"do_train": True, "num_train_steps": 6, "num_warmup_steps": 1, "save_checkpoints_steps": 2}
        if root == bucket:
            finish(spawn("pretrain", before=signal_after_step(3, 9), **flags, num_replicas=2), code=-9)
        logs[root] = cli("pretrain", **flags, num_replicas=2)
    assert "Resuming from step 2" in logs[bucket]
    assert store.cat_file(f"{bucket}/run/model/model.safetensors") == model_bytes(tmp_path / "run")
    assert files.names_in(f"{bucket}/run/checkpoints") == ["step-00000004", "step-00000006"]
    assert files.names_in(f"{bucket}/run/tensorboard/train")
    assert b'alt="Loss' in store.cat_file(f"{bucket}/run/report.html")

    data = {"train_file": f"{bucket}/squad.json", "predict_file": f"{bucket}/squad.json", "num_train_epochs": 0.3}
    places = {"init_checkpoint": f"{bucket}/run", "output_dir": f"{bucket}/squad", "export_dir": f"{bucket}/export"}
    cli("squad", **data, **places, do_train=True, do_predict=True, max_query_length=8)
    paragraph = json.loads((SAMPLE / "squad.json").read_text())["data"][0]["paragraphs"][0]
    question = paragraph["qas"][0]
    answer = bert_tf.load(f"{bucket}/export").predict(question=question["question"], context=paragraph["context"])
    assert answer["answer"] == json.loads(store.cat_file(f"{bucket}/squad/predictions.json"))[question["id"]] != ""
    assert not [path for path in store.find(bucket) if path.endswith((".partial", ".uploading"))]


@pytest.mark.slow
def test_a_folder_whose_upload_was_cut_off_does_not_count(cli, refused, pretraining, store, bucket, monkeypatch):
    class Killed(BaseException):
        pass

    def rename(source, target, rename=files.rename):
        if target == f"{bucket}/run/checkpoints/step-00000004/config.json":
            raise Killed
        rename(source, target)

    flags = pretraining | SHALLOW | {"output_dir": f"{bucket}/run", "save_checkpoints_steps": 2}
    with monkeypatch.context() as patch, pytest.raises(Killed):
        patch.setattr(files, "rename", rename)
        cli("pretrain", **flags)
    assert store.exists(f"{bucket}/run/checkpoints/step-00000004/model.safetensors")
    log = cli("pretrain", **flags)
    assert "Resuming from step 2" in log and "damaged" not in log


@pytest.mark.slow
def test_folders_of_format_1_open_on_a_store(cli, store, bucket):
    local = FIXTURES / "stored_v1/classify"
    store.put(str(local), f"{bucket}/run", recursive=True)
    assert bert_tf.load(f"{bucket}/run").predict("a dog") == bert_tf.load(local).predict("a dog")
    cli("convert", model=f"{bucket}/run", output_dir=f"{bucket}/tf1", format="google")
    assert bert_tf.load(f"{bucket}/tf1").task == "classification"


@pytest.mark.slow
def test_a_missing_bucket_is_refused_and_not_made(refused, pretraining, store):
    assert "s3://mistyped/run" in refused("pretrain", **pretraining | {"output_dir": "s3://mistyped/run"})
    assert not store.exists("mistyped")


@pytest.mark.slow
def test_check_tries_the_store_and_leaves_nothing(cli, store, bucket, capsys):
    cli("check", output_dir=f"{bucket}/out")
    assert f"pass  storage  wrote a folder in {bucket}/out" in capsys.readouterr().out and not store.find(bucket)


@pytest.mark.slow
def test_a_missing_driver_is_refused_before_tensorflow_loads(pretraining):
    before = "import sys; sys.modules['s3fs'] = sys.modules['tensorflow'] = None"
    log = refused_afresh("pretrain", before=before, **pretraining | {"output_dir": "s3://bucket/run"})
    assert log.count("\n") == 1 and 'pip install ".[s3]"' in log


def test_records_are_made_again_when_the_code_changes(cli, records, tmp_path, monkeypatch):
    from bert_tf.tasks import evaluation

    table = write(tmp_path / "t.csv", "text,label\nthe dog,a\nthe boat,b\n")
    model = shutil.copytree(FIXTURES / "stored_v1/classify/model", tmp_path / "model")
    flags = {"init_checkpoint": model, "predict_file": table, "do_predict": True, "output_dir": tmp_path / "run"}

    def stamps():
        cli("create-pretraining-data", **records)
        cli("classify", **flags)
        return [path.stat().st_mtime_ns for path in (records["output_file"], tmp_path / "run/predict.tf_record")]

    first = stamps()
    assert stamps() == first
    for module in (pipeline, evaluation):
        monkeypatch.setattr(module, "code_version", lambda *_: "corrected")
    assert all(new > old for new, old in zip(stamps(), first, strict=True))
