"""Small random models of every family, through every task, beside `transformers`."""

import functools
import json

import numpy as np
import pytest
import tensorflow as tf
import tokenizers
import torch
import transformers
from helpers import TF1, alike, assert_trains_alike_on_accelerators, sample_sentences, scores, write
from samples import ROWS, TAGGED

import bert_tf
from bert_tf.model.encoder import Mode
from bert_tf.tasks.loading import load_model
from bert_tf.weights.families import family_of
from bert_tf.weights.sources import open_model

SHAPE = {
    "hidden_size": 16,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
    "initializer_range": 0.3,
    "max_position_embeddings": 160,
}
FAMILIES = {
    "distilbert": {"hidden_dim": 24},
    "electra": {"intermediate_size": 24, "embedding_size": 8},
    "roberta": {"intermediate_size": 24, "type_vocab_size": 1},
    "xlm-roberta": {"intermediate_size": 24, "type_vocab_size": 1},
    "camembert": {"intermediate_size": 24, "type_vocab_size": 1},
    "mpnet": {"intermediate_size": 24},
    "modernbert": {
        **{"intermediate_size": 24, "num_hidden_layers": 2, "local_attention": 8, "hidden_activation": "silu"},
        **{"pad_token_id": 1, "bos_token_id": 0, "eos_token_id": 2, "cls_token_id": 0, "sep_token_id": 2},
        "classifier_pooling": "mean",
    },
    "deberta-v2": {
        **{"intermediate_size": 24, "num_hidden_layers": 2, "position_buckets": 16, "pos_att_type": "p2c|c2p"},
        **{"relative_attention": True, "position_biased_input": False, "share_att_key": True},
        "norm_rel_ebd": "layer_norm",
    },
}
CLASSES = {
    "classification": "AutoModelForSequenceClassification",
    "multiple_choice": "AutoModelForMultipleChoice",
    "question_answering": "AutoModelForQuestionAnswering",
    "entities": "AutoModelForTokenClassification",
    "fill_mask": "AutoModelForMaskedLM",
    "embedding": "AutoModel",
}
TEXTS, PAIRS = [" ".join(sample_sentences()[:12]), "Café dogs."], ["The boat.", "Who walks?"]
SPECIALS = ["<s>", "<pad>", "</s>", "<unk>", "<mask>"]
CASES = [(family, task) for family in FAMILIES for task in CLASSES if (family, task) != ("electra", "fill_mask")]


@functools.cache
def tokenizer_of(family):
    words = (TF1 / "vocab.txt").read_text().split()
    if family in ("distilbert", "electra"):
        return transformers.BertTokenizer({word: index for index, word in enumerate(words)})
    if family == "mpnet":
        return transformers.MPNetTokenizer({word: index for index, word in enumerate([*SPECIALS, *words])})
    if family in ("roberta", "modernbert"):
        learner = tokenizers.ByteLevelBPETokenizer()
        learner.train_from_iterator(sample_sentences(), 400, special_tokens=SPECIALS, show_progress=False)
        model = json.loads(learner.to_str())["model"]
        return transformers.RobertaTokenizer(model["vocab"], list(map(tuple, model["merges"])))
    pieces = [word[2:] if word.startswith("##") else f"▁{word}" for word in words[10:]]
    scored = [(piece, -5 - index / 100) for index, piece in enumerate(dict.fromkeys([*pieces, "▁"]))]
    if family == "deberta-v2":
        return transformers.DebertaV2Tokenizer(
            [*((f"[{name}]", 0.0) for name in "PAD CLS SEP UNK MASK".split()), *scored]
        )
    return transformers.XLMRobertaTokenizer([*((token, 0.0) for token in SPECIALS), *scored])


@pytest.fixture(scope="module")
def published(tmp_path_factory):
    @functools.cache
    def build(family, task):
        torch.manual_seed(0)
        folder, tokenizer = tmp_path_factory.mktemp(family), tokenizer_of(family)
        labels = (
            {"id2label": dict(enumerate(["O", "B-PER", "I-PER"]))} if task in ("classification", "entities") else {}
        )
        config = transformers.AutoConfig.for_model(
            family, vocab_size=len(tokenizer), **SHAPE | FAMILIES[family], **labels
        )
        model = getattr(transformers, CLASSES[task]).from_config(config)
        with torch.no_grad():
            for weight in model.parameters():
                weight.add_(0.1 * torch.randn_like(weight))
        model.save_pretrained(folder)
        tokenizer.save_pretrained(folder)
        return folder

    return build


def theirs(folder, task):
    """The inputs by its own tokenizer, and the outputs under our names."""
    model, loading = getattr(transformers, CLASSES[task]).from_pretrained(folder, output_loading_info=True)
    assert not loading["missing_keys"] and not loading["unexpected_keys"], loading
    batch = transformers.AutoTokenizer.from_pretrained(folder)(
        TEXTS, PAIRS, padding=True, truncation=True, max_length=150, return_tensors="pt"
    )
    with torch.no_grad():
        outputs = model.eval()(**{name: ids[None] if task == "multiple_choice" else ids for name, ids in batch.items()})
    if task == "embedding":
        return batch, {"embedding": outputs.last_hidden_state[:, 0]}
    return batch, {"masked_lm_logits": outputs.logits} if task == "fill_mask" else dict(outputs)


def assert_agrees(folder, task):
    batch, expected = theirs(folder, task)
    features = bert_tf.load(folder, max_seq_length=150).tokenize(TEXTS, PAIRS)
    assert features["input_ids"].tolist() == batch["input_ids"].tolist()
    real, source = features["input_mask"] > 0, open_model(str(folder))
    features = {name: values[None] if task == "multiple_choice" else values for name, values in features.items()}
    model = load_model(source.spec, source, will_train=False)
    for name, values in model(features | {"masked_lm_positions": np.indices(real.shape)[1]}, mode=Mode()).items():
        if name == "vector":  # What our head reads, which `transformers` does not output.
            continue
        rows = real if values.shape[:2] == real.shape else slice(None)
        assert np.abs(values.numpy()[rows] - expected[name].numpy()[rows]).max() < 1e-4
    return expected


@pytest.mark.slow
@pytest.mark.parametrize(("family", "task"), CASES)
def test_published_heads_give_their_outputs_and_go_back_whole(published, family, task, tmp_path):
    expected = assert_agrees(published(family, task), task)
    model = bert_tf.load(published(family, task))
    model.save(tmp_path / "saved")
    assert model.task == task and transformers.AutoConfig.from_pretrained(tmp_path / "saved").model_type == family
    assert all(
        torch.allclose(values, expected[name], atol=1e-5)
        for name, values in assert_agrees(tmp_path / "saved", task).items()
    )


CONTEXT = "the keeper walks to the mill"
DATA = {
    "classification": [{"text": text, "text_pair": "a dog", "label": label} for text, label in ROWS],
    "multiple_choice": [{"context": text, "choices": ["a dog", "the boat"], "label": 1} for text, _ in ROWS],
    "question_answering": [{"question": "who?", "context": CONTEXT, "answers": [{"text": "keeper", "answer_start": 4}]}]
    * 8,
    "entities": [
        dict(zip(("words", "tags"), zip(*(w.rsplit("/", 1) for w in TAGGED[0].split()), strict=True), strict=True))
    ]
    * 8,
    "fill_mask": [{"text": "the keeper walks"}] * 8,
}
ANSWERS = {
    "classification": (DATA["classification"][0], "label", "boat"),
    "multiple_choice": ({"context": "a mill", "choices": ["the boat", "a dog"]}, "choice", 0),
    "question_answering": (DATA["question_answering"][0], "answer", "keeper"),
    "entities": ("the keeper walks to the northern mountains.", "entities", ["keeper", "northern mountains"]),
    "fill_mask": ("the [MASK] walks", "tokens", ["keeper"]),
}


# Each family and each task once. The test above covers every combination of the two.
@pytest.mark.slow
@pytest.mark.parametrize(
    ("family", "task"),
    [
        ("distilbert", "classification"),
        ("electra", "multiple_choice"),
        ("roberta", "entities"),
        ("xlm-roberta", "question_answering"),
        ("mpnet", "fill_mask"),
        ("modernbert", "question_answering"),
        ("deberta-v2", "entities"),
    ],
)
def test_a_family_learns_saves_as_itself_and_exports(published, family, task, tmp_path):
    options = {
        "learning_rate": 1e-2,
        "optimizer": "adamw",
        "num_train_epochs": 150,
        "train_batch_size": 8,
        "dropout": 0,
    }
    start = published(family, "fill_mask" if task == "fill_mask" else "embedding")
    bert_tf.fine_tune(
        start, DATA[task], task=task, output_dir=tmp_path, export_dir=tmp_path / "export", max_seq_length=32, **options
    )
    assert_agrees(tmp_path / "model", task)
    request, key, expected = ANSWERS[task]
    found = bert_tf.load(tmp_path / "export").predict(request)[key]
    assert (
        [each["text"] if task == "entities" else each[0] for each in found] if isinstance(found, list) else found
    ) == expected


@pytest.mark.slow
def test_roberta_pre_trains_further_from_our_records(cli, refused, published, tmp_path):
    start = published("roberta", "fill_mask")
    text = {"input_file": TF1 / "corpus.txt", "vocab_file": start, "max_seq_length": 48, "num_workers": 1}
    cli("create-pretraining-data", **text, output_file=tmp_path / "r", do_whole_word_mask=True)
    flags = {
        "input_file": tmp_path / "r",
        "init_checkpoint": start,
        "do_eval": True,
        "num_train_steps": 40,
        "num_warmup_steps": 4,
    }
    cli("pretrain", **flags, output_dir=tmp_path / "before")
    cli("pretrain", **flags, output_dir=tmp_path / "after", do_train=True, learning_rate=5e-3)
    assert scores(tmp_path / "after")["masked_lm_loss"] < scores(tmp_path / "before")["masked_lm_loss"] - 0.5
    assert_agrees(tmp_path / "after/model", "fill_mask")
    assert "no next-sentence head" in refused(
        "pretrain", **flags, output_dir=tmp_path / "x", do_train=True, next_sentence=True
    )
    with pytest.raises(ValueError, match="electra model has no masked-LM head"):
        bert_tf.fine_tune(published("electra", "embedding"), DATA["fill_mask"], task="fill_mask")


@pytest.mark.parametrize("family", ["electra", "mpnet"])
def test_a_familys_encoder_works_in_keras(published, family):
    model = bert_tf.load(published(family, "embedding"))
    states = model.encoder()(model.tokenize(PAIRS))["sequence_output"]
    assert np.allclose(states[:, 0], model.embed(PAIRS), atol=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("length", [24, 400])
@pytest.mark.parametrize("family", ["modernbert", "deberta-v2", "distilbert"])
def test_gradients_equal_pytorchs_on_a_grid_and_in_tiles(family, length, tmp_path):
    torch.manual_seed(0)
    settings = SHAPE | FAMILIES[family] | {"max_position_embeddings": 512, "num_hidden_layers": 3, "vocab_size": 50}
    original = transformers.AutoModelForSequenceClassification.from_config(
        transformers.AutoConfig.for_model(family, **settings)
    ).eval()
    original.save_pretrained(tmp_path)
    ids = np.random.default_rng(0).integers(5, 50, (3, length))
    mask = np.arange(length) < np.array([[length], [7], [length - 9]])
    logits = original(input_ids=torch.tensor(ids), attention_mask=torch.tensor(mask).long()).logits
    logits[:, 0].sum().backward()

    source = open_model(str(tmp_path))
    model = load_model(source.spec, source, will_train=False)
    features = {"input_ids": tf.constant(ids), "input_mask": tf.constant(mask.astype(np.int32))}
    assert np.allclose(model(features, mode=Mode())["logits"], logits.detach(), atol=1e-4)
    for recompute in (False, True):
        with tf.GradientTape() as tape:
            total = tf.reduce_sum(model(features, mode=Mode(training=True, recompute=recompute))["logits"][:, 0])
        kernels = {name for name, weight in model.named_weights().items() if weight.name == "kernel"}
        found = {
            name: tf.convert_to_tensor(gradient).numpy().T
            if name in kernels
            else tf.convert_to_tensor(gradient).numpy()
            for name, gradient in tape.gradient(total, model.trained_tensors()).items()
        }
        found = family_of(family).write_tensors(found, "ForSequenceClassification")
        for name, weight in original.named_parameters():
            assert np.allclose(found[name], weight.grad, atol=1e-4, rtol=1e-3), name


@pytest.mark.slow
@pytest.mark.parametrize("family", ["modernbert", "deberta-v2"])
def test_todays_encoders_go_into_every_export(published, family, tmp_path):
    model = bert_tf.load(published(family, "classification"))
    expected = model.predict(TEXTS)
    for index, options in enumerate([{"format": "onnx"}, {"format": "litert"}, {"quantize": "int8"}]):
        found = bert_tf.load(model.export(tmp_path / str(index), **options)).predict(TEXTS)
        assert alike(
            [each["probabilities"] for each in found],
            [each["probabilities"] for each in expected],
            0.1 if "quantize" in options else 1e-4,
        )


@pytest.mark.slow
def test_modernbert_pre_trains_from_scratch_on_long_records(cli, published, tmp_path):
    start = published("modernbert", "fill_mask")
    config = json.loads((start / "config.json").read_text()) | {
        "max_position_embeddings": 512,
        "initializer_range": 0.02,
    }
    text = {"input_file": TF1 / "corpus.txt", "vocab_file": start, "max_seq_length": 400, "num_workers": 1}
    cli("create-pretraining-data", **text, output_file=tmp_path / "r")
    flags = {"input_file": tmp_path / "r", "vocab_file": start, "num_train_steps": 40, "num_warmup_steps": 4}
    flags |= {"bert_config_file": write(tmp_path / "config.json", json.dumps(config)), "train_batch_size": 4}
    cli("pretrain", **flags, output_dir=tmp_path / "run", do_train=True, do_eval=True, learning_rate=1e-2, dropout=0.1)
    assert scores(tmp_path / "run")["masked_lm_loss"] < np.log(config["vocab_size"]) - 0.5
    assert_agrees(tmp_path / "run/model", "fill_mask")


@pytest.mark.parametrize(
    ("family", "setting"),
    [
        ("modernbert", {"mlp_bias": True}),
        ("modernbert", {"rope_scaling": {"rope_type": "yarn"}}),
        ("modernbert", {"local_rope_theta": None, "rope_parameters": None}),
        ("deberta-v2", {"conv_kernel_size": 3}),
        ("deberta-v2", {"share_att_key": False}),
    ],
)
def test_a_setting_that_we_lack_is_refused_by_name(published, family, setting):
    config = json.loads((published(family, "embedding") / "config.json").read_text()) | setting
    with pytest.raises(bert_tf.InputError, match=next(iter(setting)).replace("scaling", "type")):
        family_of(family).read_config(config)


@pytest.mark.slow
@pytest.mark.parametrize("family", ["modernbert", "deberta-v2"])
def test_todays_encoders_train_under_xla_on_two_replicas_as_on_one_cpu(published, family):
    rows = [{"text": text, "label": label} for text, label in ROWS]
    assert_trains_alike_on_accelerators(published(family, "fill_mask"), rows, eval_fraction=0)
