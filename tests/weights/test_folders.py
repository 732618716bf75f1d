"""Settings in other libraries' folders are followed or refused, and ours give our answers there."""

import json
import shutil

import numpy as np
import pytest
import sentence_transformers
import torch
import transformers
from helpers import TF1, sample_sentences, without_checksums, write
from sentence_transformers.sentence_transformer import modules

import bert_tf
from bert_tf.weights.sources import open_model

TEXTS = ["The [E1] Keeper [/E1] walks, covid19.", "Café 山水 naïve", " ".join(sample_sentences()[:9])]


@pytest.fixture(scope="module")
def base(cli, tmp_path_factory):
    folder = tmp_path_factory.mktemp("base")
    cli("convert", model=TF1, output_dir=folder / "ours")
    transformers.AutoModel.from_pretrained(folder / "ours").save_pretrained(folder / "theirs")
    transformers.AutoTokenizer.from_pretrained(folder / "ours").save_pretrained(folder / "theirs")
    return folder


@pytest.fixture
def folder(base, tmp_path):
    return shutil.copytree(base / "theirs", tmp_path / "folder")


def edit(path, **changes):
    write(path, json.dumps((json.loads(path.read_text()) if path.exists() else {}) | changes))


def first_states(folder):
    batch = transformers.AutoTokenizer.from_pretrained(folder)(
        TEXTS, padding=True, truncation=True, return_tensors="pt"
    )
    return transformers.AutoModel.from_pretrained(folder)(**batch).last_hidden_state[:, 0].detach()


@pytest.mark.slow
@pytest.mark.parametrize("change", ["added", "options"])
def test_added_tokens_and_tokenizer_options_are_followed_and_kept(cli, folder, tmp_path, change):
    before = first_states(folder)
    if change == "added":
        tokenizer, model = (
            transformers.AutoTokenizer.from_pretrained(folder),
            transformers.AutoModel.from_pretrained(folder),
        )
        tokenizer.add_tokens(["covid19"])
        tokenizer.add_special_tokens({"extra_special_tokens": ["[E1]", "[/E1]"]})
        model.resize_token_embeddings(len(tokenizer), mean_resizing=False)
        model.save_pretrained(folder), tokenizer.save_pretrained(folder)
    else:
        edit(folder / "tokenizer_config.json", strip_accents=False, tokenize_chinese_chars=False)
    expected = first_states(folder)
    cli("convert", model=folder, output_dir=tmp_path / "converted")
    model = bert_tf.load(tmp_path / "converted")
    assert np.allclose(model.embed(TEXTS), expected, atol=1e-5) and not np.allclose(before, expected, atol=1e-2)
    assert np.allclose(first_states(tmp_path / "converted"), expected, atol=1e-5)
    assert (model.tokenize("a [SEP] b")["input_ids"] == 8).sum() == 1


def test_what_cannot_be_followed_is_refused_or_spoken_of(cli, refused, folder, pretraining, tmp_path):
    edit(folder / "config.json", rotary_base=10)
    write(folder / "vocab.txt", "\n".join((TF1 / "vocab.txt").read_text().split()[:200]))
    log = cli("convert", model=folder, output_dir=tmp_path / "a")
    assert "sets rotary_base, which bert-tf does not follow" in log and "has 200 tokens, but the model has 315" in log
    edit(folder / "tokenizer_config.json", tokenizer_class="BertJapaneseTokenizer")
    assert "asks for BertJapaneseTokenizer" in refused("convert", model=folder, output_dir=tmp_path / "b")
    config = write(tmp_path / "c.json", '{"hidden_size":384,"num_layers":2,"num_heads":6,"vocab_size":30522}')
    message = refused("pretrain", **pretraining | {"init_checkpoint": None}, bert_config_file=config)
    assert "num_layers (num_hidden_layers?), num_heads (num_attention_heads?)" in message


@pytest.mark.slow
@pytest.mark.parametrize(
    ("problem", "key"), [("multi_label_classification", "probabilities"), ("regression", "scores")]
)
def test_the_problem_type_decides_the_outputs_there_and_back(folder, tmp_path, problem, key):
    torch.manual_seed(0)
    model = transformers.AutoModelForSequenceClassification.from_pretrained(folder, num_labels=3, problem_type=problem)
    model.save_pretrained(folder)
    ours = bert_tf.load(folder)
    ours.save(tmp_path / "saved")
    answer = ours.predict(TEXTS[0])
    for place in (folder, tmp_path / "saved"):
        theirs = {
            row["label"]: row["score"]
            for row in transformers.pipeline("text-classification", str(place))(TEXTS[0], top_k=None)
        }
        assert dict(zip(ours.labels, answer[key], strict=True)) == pytest.approx(theirs, abs=1e-5)
    assert key == "scores" or answer["labels"] == [label for label in ours.labels if theirs[label] > 0.5]


def encode(folder, **options):
    return sentence_transformers.SentenceTransformer(str(folder)).encode(TEXTS, **options)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("pooling", "dense"),
    [(("max", "cls"), True), (("mean", "mean_sqrt_len_tokens", "weightedmean", "lasttoken"), False)],
)
def test_sentence_transformers_modules_prompts_and_length_there_and_back(folder, tmp_path, pooling, dense):
    parts = [modules.Transformer(str(folder), max_seq_length=20), modules.Pooling(32, pooling, include_prompt=dense)]
    parts += [
        modules.Dense(64, 8),
        modules.Dense(8, 5, bias=False, activation_function=torch.nn.ReLU()),
        modules.Normalize(),
    ] * dense
    prompts = {"query": "the question: ", "document": "a "}
    sentence_transformers.SentenceTransformer(modules=parts, prompts=prompts, default_prompt_name="query").save(
        str(tmp_path / "st"), create_model_card=False
    )
    model, expected = bert_tf.load(tmp_path / "st"), encode(tmp_path / "st")
    assert np.allclose(model.embed(TEXTS), expected, atol=1e-4)
    model.save(tmp_path / "saved")
    assert np.allclose(encode(tmp_path / "saved"), expected, atol=1e-5)
    assert np.allclose(bert_tf.load(tmp_path / "saved").embed(TEXTS), expected, atol=1e-4)
    exports = [model.export(tmp_path / name, format=name) for name in ("onnx", "saved_model")[: 2 - dense]]
    as_document = bert_tf.load(exports[0], prompt_name="document")
    assert np.allclose(as_document.embed(TEXTS), model.embed(TEXTS, "document"), atol=1e-4)
    for each in (model, *map(bert_tf.load, exports)):
        assert np.allclose(each.embed(TEXTS), expected, atol=1e-4)
        assert np.allclose(each.embed(TEXTS, "document"), encode(tmp_path / "st", prompt_name="document"), atol=1e-4)
        with pytest.raises(ValueError, match="the model has"):
            each.embed(TEXTS, prompt_name="other")


def test_the_old_layouts_lower_casing_is_followed(folder, tmp_path):
    edit(folder / "tokenizer_config.json", do_lower_case=False)
    bert_tf.load(folder, pooling="mean").save(tmp_path / "old")
    cased = encode(without_checksums(tmp_path / "old"))
    edit(tmp_path / "old/sentence_bert_config.json", do_lower_case=True)
    model, expected = bert_tf.load(tmp_path / "old"), encode(tmp_path / "old")
    assert np.allclose(model.embed(TEXTS), expected, atol=1e-4) and not np.allclose(cased, expected, atol=1e-2)
    model.save(tmp_path / "saved")
    assert np.allclose(encode(tmp_path / "saved"), expected, atol=1e-5)


def test_our_classifier_and_reranker_give_our_answers_there(trained, served):
    pipeline = transformers.pipeline("text-classification", str(trained("classes") / "model"))
    for theirs, ours in zip(pipeline(TEXTS, truncation=True), served("classes").predict(TEXTS), strict=True):
        assert theirs == {"label": ours["label"], "score": pytest.approx(max(ours["probabilities"]), abs=1e-5)}
    pairs, folder = [(text, "snow") for text in TEXTS], str(trained("regression") / "model")
    expected = [answer["score"] for answer in served("regression").predict(pairs)]
    assert np.allclose(sentence_transformers.CrossEncoder(folder).predict(pairs), expected, atol=1e-4)
    (answer,) = transformers.pipeline("text-classification", folder)([{"text": TEXTS[0], "text_pair": "snow"}])
    assert answer["score"] == pytest.approx(expected[0], abs=1e-4)


def test_checksums_catch_damage_but_let_transformers_train_further(base, tmp_path):
    short, zeroed, further = (
        shutil.copytree(base / "ours", tmp_path / name) for name in ("short", "zeroed", "further")
    )
    write(short / "vocab.txt", (short / "vocab.txt").read_text().replace("\nferry\n", "\n"))
    content = (zeroed / "model.safetensors").read_bytes()
    (zeroed / "model.safetensors").write_bytes(content[: len(content) // 2].ljust(len(content), b"\0"))
    for path in (short / "vocab.txt", zeroed / "model.safetensors"):
        with pytest.raises(ValueError, match=f'{path} is damaged.*on purpose, delete "checksums"'):
            open_model(str(path.parent))
    assert len(open_model(str(without_checksums(short))).spec.vocab) == 314
    model = transformers.AutoModelForPreTraining.from_pretrained(further)
    torch.nn.init.ones_(model.bert.pooler.dense.bias)
    model.save_pretrained(further)
    assert open_model(str(further)).tensors["bert.pooler.dense.bias"].all()
