"""Folders as other libraries write them, beside those libraries' own answers."""

import json
import pickle
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers
from helpers import TF1, alike, hub, sample_sentences, write
from samples import DOCUMENTS
from sentence_transformers import CrossEncoder, SentenceTransformer
from sentence_transformers.sentence_transformer import modules
from sentence_transformers.sentence_transformer.evaluation import InformationRetrievalEvaluator

import bert_tf

TEXTS = ["The keeper walks to the mill.", "Snow."]
SHAPE = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 32}


def small(folder, kind=transformers.AutoModel, tokenizer=None, family="bert", **settings):
    torch.manual_seed(0)
    words = (TF1 / "vocab.txt").read_text().split()
    tokenizer = tokenizer or transformers.BertTokenizer(
        {word: at for at, word in enumerate(words)}, model_max_length=22
    )
    config = transformers.AutoConfig.for_model(
        family, vocab_size=len(tokenizer), initializer_range=0.5, **SHAPE, **settings
    )
    model = kind.from_config(config).eval()
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return model, tokenizer


@pytest.fixture
def encoder(tmp_path):
    def build(*more, **settings):
        small(tmp_path / "bare")
        chain = [modules.Transformer(str(tmp_path / "bare")), modules.Pooling(16, "mean"), *more]
        model = SentenceTransformer(modules=chain, device="cpu", **settings)
        model.save(str(tmp_path / "source"), create_model_card=False)
        return model, tmp_path / "source"

    return build


def saved(folder, tmp_path):
    bert_tf.load(folder).save(tmp_path / "saved")
    return str(tmp_path / "saved")


def test_a_prefixed_outside_is_no_entity(tmp_path):
    labels, text, tags = ["B-O", "I-O", "B-LOC"], "the keeper walks to the mill", [0, 0, 1, 0, 0, 2]
    model, tokenizer = small(tmp_path, transformers.AutoModelForTokenClassification, id2label=dict(enumerate(labels)))
    encoded = tokenizer(text, return_tensors="pt")
    states = model.bert(**encoded).last_hidden_state[0, 1:-1].detach()
    wanted = 10.0 * torch.eye(3)[[tags[word] for word in encoded.word_ids()[1:-1]]]
    model.classifier.weight.data = (torch.linalg.pinv(states) @ wanted).T.contiguous()
    model.save_pretrained(tmp_path)
    assert [entity["text"] for entity in bert_tf.load(tmp_path).predict(text)["entities"]] == ["mill"]


def test_anchors_and_positives_each_get_their_own_prompt(encoder):
    prompts = {"query": "who is ", "document": "the boat "}
    theirs, folder = encoder(prompts=prompts, default_prompt_name="query")
    pairs = [(" ".join(text.split()[1:4]), text) for text in sample_sentences()[:9]]
    queries, passages = ({str(at): pair[side] for at, pair in enumerate(pairs)} for side in (0, 1))
    expected = InformationRetrievalEvaluator(queries, passages, {key: {key} for key in queries})(theirs)
    found = bert_tf.load(folder).evaluate([{"anchor": anchor, "positive": positive} for anchor, positive in pairs])
    assert found["eval_mrr"] == pytest.approx(expected["cosine_mrr@10"])


def test_cut_vectors_a_layer_norm_and_unused_settings_are_followed_and_kept(encoder, tmp_path):
    norm = modules.LayerNorm(16)
    torch.nn.init.normal_(norm.norm.bias)
    theirs, folder = encoder(norm, modules.Normalize(), truncate_dim=6, similarity_fn_name="dot")
    config = json.loads((folder / "config.json").read_text())
    write(folder / "config.json", json.dumps(config | {"trained_on": "reviews"}))
    assert np.allclose(bert_tf.load(folder).embed(TEXTS), theirs.encode(TEXTS), atol=1e-5)
    again = SentenceTransformer(saved(folder, tmp_path), device="cpu")
    assert np.allclose(again.encode(TEXTS), theirs.encode(TEXTS), atol=1e-5) and again.encode(TEXTS).shape == (2, 6)
    assert again.similarity_fn_name == "dot" and again[0].auto_model.config.trained_on == "reviews"


def test_modules_may_pass_the_vector_on_under_any_name(encoder):
    back = modules.Dense(8, 4, module_input_name="hidden", module_output_name="sentence_embedding")
    theirs, folder = encoder(modules.Pooling(16, "cls"), modules.Dense(16, 8, module_output_name="hidden"), back)
    assert np.allclose(bert_tf.load(folder).embed(TEXTS), theirs.encode(TEXTS), atol=1e-5)


def test_a_modules_unused_setting_is_warned_of_and_kept(encoder, tmp_path, caplog):
    _, folder = encoder(modules.Dense(16, 8))
    for module in ("1_Pooling", "2_Dense"):
        path = folder / module / "config.json"
        write(path, json.dumps(json.loads(path.read_text()) | {"trained_on": module}))
    again = Path(saved(folder, tmp_path))
    for module in ("1_Pooling", "2_Dense"):
        assert f"{module} sets trained_on" in caplog.text
        assert json.loads((again / module / "config.json").read_text())["trained_on"] == module


@pytest.mark.parametrize(
    ("chain", "cause"),
    [
        ([modules.Dense(16, 16, module_input_name="token_embeddings"), modules.Pooling(16)], "Dense module before"),
        ([modules.Normalize(module_input_name="token_embeddings")], "Normalize module before"),
        ([modules.Pooling(16), modules.Normalize(module_input_name="token_embeddings")], "on token_embeddings"),
        ([modules.Pooling(16), modules.Dense(16, 8, module_output_name="aside")], "writes to aside"),
        ([modules.Pooling(16), modules.Dense(16, 8, use_residual=True)], "use_residual"),
        ([modules.Pooling(16), modules.Dense(16, 8), modules.Pooling(16)], "second Pooling"),
    ],
)
def test_a_module_that_does_not_simply_map_the_pooled_vector_is_refused(chain, cause, tmp_path, cli):
    small(tmp_path / "bare")
    model = SentenceTransformer(modules=[modules.Transformer(str(tmp_path / "bare")), *chain], device="cpu")
    model.save(str(tmp_path / "source"), create_model_card=False)
    with pytest.raises(bert_tf.InputError, match=cause):
        bert_tf.load(tmp_path / "source").embed(TEXTS)
    assert bert_tf.load(tmp_path / "source", pooling="cls").embed(TEXTS).shape == (2, 16)
    assert "only its encoder is saved" in cli("convert", model=tmp_path / "source", output_dir=tmp_path / "copy")


def test_a_pickled_head_is_named_and_never_opened(encoder, caplog, monkeypatch):
    _, folder = encoder()
    (folder / "model_head.pkl").write_bytes(pickle.dumps("head"))
    for name in ("load", "loads"):
        monkeypatch.setattr(pickle, name, None)
    assert bert_tf.load(folder).task == "embedding" and "model_head.pkl" in caplog.text


def test_an_encoder_in_a_folder_of_its_own_is_found(encoder, caplog):
    theirs, folder = encoder()
    (folder / "0_Transformer").mkdir()
    for file in [file for file in folder.glob("*.*") if not file.name.startswith(("modules", "config_sentence"))]:
        shutil.move(file, folder / "0_Transformer")
    first, *others = json.loads((folder / "modules.json").read_text())
    write(folder / "modules.json", json.dumps([first | {"path": "0_Transformer"}, *others]))
    write(folder / "config.json", '{"__version__": "1.2.0"}')
    assert np.allclose(bert_tf.load(folder).embed(TEXTS), theirs.encode(TEXTS), atol=1e-5)
    bert_tf.load(folder / "0_Transformer")
    assert "is one module of the sentence encoder" in caplog.text


@pytest.mark.slow
def test_vocab_json_with_merges_loads_and_a_mask_takes_any_space(tmp_path):
    source = hub("deepset/roberta-base-squad2", with_weights=False)
    model, tokenizer = small(
        tmp_path, transformers.AutoModelForMaskedLM, transformers.AutoTokenizer.from_pretrained(source), "roberta"
    )
    (tmp_path / "tokenizer.json").unlink()
    for name in ("vocab.json", "merges.txt", "special_tokens_map.json", "tokenizer_config.json"):
        shutil.copyfile(f"{source}/{name}", tmp_path / name)
    for text in ("We saw a <mask>.", "We saw a\u00a0<mask>.", "Café\t<mask> 山"):
        inputs = tokenizer(text, return_tensors="pt")
        expected = model(**inputs).logits[inputs["input_ids"] == tokenizer.mask_token_id].softmax(-1).topk(5).values
        assert alike(bert_tf.load(tmp_path).predict(text)["probabilities"], expected.tolist())


LONG = " ".join(DOCUMENTS[0])
PAIRS = [(LONG[:150], LONG), (LONG, LONG[:150]), (LONG, LONG), ("the boat", "")]


def reranked(model):
    answers = model.predict([{"text": first, "text_pair": second} for first, second in PAIRS])
    assert [answer.pop("is_truncated", False) for answer in answers] == [True, True, True, False]
    return answers


@pytest.mark.parametrize("part", ["folder", pytest.param("export", marks=pytest.mark.slow)])
def test_a_published_reranker_cuts_pairs_as_its_library_does_and_offers_the_sigmoid(tmp_path, part):
    small(tmp_path / "source", transformers.AutoModelForSequenceClassification, num_labels=1)
    theirs, model = CrossEncoder(str(tmp_path / "source"), device="cpu"), bert_tf.load(tmp_path / "source")
    sigmoids, logits = theirs.predict(PAIRS), theirs.predict(PAIRS, activation_fn=torch.nn.Identity())
    expected = [{"score": float(a), "probability": float(b)} for a, b in zip(logits, sigmoids, strict=True)]
    folder = model.export(tmp_path / "export") if part == "export" else saved(tmp_path / "source", tmp_path)
    assert alike(reranked(model), expected, 1e-4) and alike(reranked(bert_tf.load(folder)), expected, 1e-4)
    if part == "folder":
        assert np.allclose(CrossEncoder(folder, device="cpu").predict(PAIRS), sigmoids, atol=1e-5)


def test_a_reranker_that_is_a_chain_of_modules_gives_its_scores_and_goes_back(tmp_path):
    small(tmp_path / "bare")
    scorer = modules.Dense(16, 1, activation_function=torch.nn.Identity(), module_output_name="scores")
    chain = [modules.Transformer(str(tmp_path / "bare")), modules.Pooling(16, "cls"), modules.Dense(16, 16)]
    theirs = CrossEncoder(modules=[*chain, modules.LayerNorm(16), scorer], activation_fn=torch.nn.Identity())
    theirs.save(str(tmp_path / "source"), create_model_card=False)
    expected = theirs.predict(PAIRS)
    assert np.allclose([each["score"] for each in reranked(bert_tf.load(tmp_path / "source"))], expected, atol=1e-4)
    assert np.allclose(CrossEncoder(saved(tmp_path / "source", tmp_path)).predict(PAIRS), expected, atol=1e-5)


def test_an_encoder_that_states_no_length_keeps_its_own_modules_under_labels(encoder, caplog):
    theirs, folder = encoder(modules.Dense(16, 4))
    settings = json.loads((folder / "tokenizer_config.json").read_text())
    write(folder / "tokenizer_config.json", json.dumps(settings | {"model_max_length": 512}))
    found = bert_tf.load(folder, labels=["boat", "mill"]).embed(TEXTS)
    assert np.allclose(found, theirs.encode(TEXTS, normalize_embeddings=True), atol=1e-5) and not caplog.text.count(
        "no sent"
    )
