"""int8, ONNX and LiteRT exports, each in its real runtime."""

import re
from unittest import mock

import numpy as np
import pytest
import tokenizers
from helpers import TF1, TINY, hub, run_fresh
from samples import DOCUMENTS, ROWS

import bert_tf
from bert_tf.export import int8
from bert_tf.inference.runtimes import open_runtime
from bert_tf.model.encoder import Mode

TEXTS = [text for text, _ in ROWS]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("task", "flags"),
    [
        ("classes", {"quantize": "int8"}),
        ("squad", {"quantize": "int8"}),
        ("classes", {"precision": "bfloat16"}),
        ("ner", {"precision": "float16"}),
        ("swag", {"format": "onnx"}),
        ("squad", {"format": "onnx", "precision": "float16"}),
        ("classes", {"format": "onnx_hf", "precision": "bfloat16"}),
        ("classes", {"format": "litert", "precision": "float16"}),
        ("ner", {"format": "onnx", "quantize": "int8"}),
        ("squad", {"format": "onnx_hf", "quantize": "int8", "runtime": "openvino"}),
        ("ner", {"format": "litert"}),
        ("classes", {"format": "openvino", "quantize": "int8"}),
        ("ner", {"signatures": "serving_default"}),
        ("squad", {"format": "litert", "quantize": "int8"}),
    ],
)
def test_an_export_is_scored_beside_the_float_model(cli, trained, tmp_path, task, flags):
    data = next(trained(task).glob("data.*"))
    log = cli("export", model=trained(task), export_dir=tmp_path, eval_file=data, **flags)
    before, after = (float(re.search(f"{name} +([\\d.]+)", log)[1]) for name in ("float32 model", "this export"))
    assert before > 0.9 and after == pytest.approx(
        before, rel=0.06 if flags.keys() & {"quantize", "precision"} else 1e-4
    )


@pytest.mark.slow
@pytest.mark.parametrize("format", ["onnx", "litert"])
def test_other_runtimes_take_any_batch_and_length_from_the_tokenizer_beside_them(served, tmp_path, format):
    model = served("classes")
    folder = model.export(tmp_path, format=format)
    run, tokenizer = open_runtime(folder, format, {}).run, tokenizers.Tokenizer.from_file(f"{folder}/tokenizer.json")
    tokenizer.enable_padding()
    for texts in (["Snow."], ["the dog", "a boat in the harbour", ""]):
        rows = tokenizer.encode_batch(texts)
        fields = {"input_ids": "ids", "input_mask": "attention_mask", "segment_ids": "type_ids"}
        found = run({name: np.array([getattr(row, key) for row in rows], np.int32) for name, key in fields.items()})
        assert np.allclose(found["logits"], model.engine.model(model.tokenize(texts), mode=Mode())["logits"], atol=1e-5)
    with pytest.raises(ValueError, match=f"holds {format} exports"):
        model.export(tmp_path)
    assert len(tokenizer.encode("the dog " * 50).ids) == 24


@pytest.mark.slow
def test_onnx_runtime_fuses_every_layer_norm_and_gelu(tmp_path):
    import onnx
    import onnxruntime

    model, settings = bert_tf.load(hub(TINY), task="embedding", pooling="mean"), onnxruntime.SessionOptions()
    folder = model.export(tmp_path / "export", format="onnx")
    settings.optimized_model_filepath = str(tmp_path / "fused.onnx")
    session = onnxruntime.InferenceSession(f"{folder}/model.onnx", settings)
    assert not {"Erf", "Pow", "ReduceMean"} & {node.op_type for node in onnx.load(tmp_path / "fused.onnx").graph.node}
    found = session.run(None, model.tokenize(TEXTS))[0]
    assert np.allclose(found, model.embed(TEXTS), atol=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("options", [{"signatures": "serving_default"}, {"format": "onnx"}])
def test_int8_is_small_close_and_blind_to_its_batch(tmp_path, options):
    model = bert_tf.load(hub(TINY), task="embedding", pooling="mean", normalize=True)
    model.export(tmp_path, quantize="int8", **options)
    weights = [path for path in (tmp_path / "1").rglob("*") if path.name.startswith(("variables.", "model.onnx"))]
    assert sum(path.stat().st_size for path in weights) < 0.28 * 4 * model.engine.model.count_params()
    export = bert_tf.load(tmp_path)
    together = export.embed([*TEXTS, " ".join(DOCUMENTS[0])])[:-1]
    assert 0.995 < (together * model.embed(TEXTS)).sum(axis=1).min() < 1 - 1e-6
    assert np.abs(together[:4] - [export.embed(text) for text in TEXTS[:4]]).max() < 2e-3


@pytest.mark.slow
def test_int8_fills_masks_without_this_package_or_onednn(tmp_path):
    model = bert_tf.load(TF1)
    folder = model.export(tmp_path, quantize="int8")
    code = (
        "import sys, tensorflow as tf, tensorflow_text\n"
        "print(float(tf.saved_model.load(sys.argv[1]).signatures['serving_default']"
        "(text=tf.constant(['the [MASK]']))['probabilities'][0, 0, 0]))"
    )
    found = float(run_fresh(code, folder, env={"TF_ENABLE_ONEDNN_OPTS": "0"}).stdout)
    assert found == pytest.approx(model.predict("the [MASK]")["probabilities"][0][0], rel=0.03)


def test_the_product_is_exact_for_the_largest_values():
    """Where a CPU's 16-bit sums would overflow."""
    import tensorflow as tf

    matrix, states = int8._Matrix(np.ones((8, 64), np.float32)), tf.constant([[3.0] * 64, [0.0] * 64, [-1e-3] * 64])
    found = tf.function(lambda: matrix.product(states, tf.ones(8)))()
    assert np.allclose(found, [[193], [1], [0.936]], rtol=1e-4)


@pytest.mark.slow
def test_int8_is_refused_where_the_op_is_missing(refused, tmp_path):
    with mock.patch.object(int8, "_OP", "_Missing"):
        assert "Linux on x86-64" in refused("export", model=TF1, export_dir=tmp_path / "e", quantize="int8")
    assert not (tmp_path / "e").exists()


@pytest.mark.slow
def test_litert_takes_and_gives_its_tensors_in_the_order_that_is_printed(cli, trained, tmp_path):
    from ai_edge_litert.interpreter import Interpreter

    log = cli("export", model=trained("squad"), export_dir=tmp_path, format="litert")
    printed = [side.split(", ") for side in re.search(r"Exported .*: (.*) -> (.*)\.", log).groups()]
    interpreter = Interpreter(str(tmp_path / "1/model.tflite"))
    named = interpreter.get_signature_runner()
    for names, by_name, by_position in (
        (printed[0], named.get_input_details(), interpreter.get_input_details()),
        (printed[1], named.get_output_details(), interpreter.get_output_details()),
    ):
        assert len(names) > 1 and [by_name[name]["index"] for name in names] == [each["index"] for each in by_position]
