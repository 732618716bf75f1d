"""Parity with `transformers`."""

import numpy as np
import pytest
import torch
import transformers
from helpers import EXPECTED, hub

import bert_tf
from bert_tf.model.encoder import Mode
from bert_tf.tasks.loading import load_model
from bert_tf.weights.sources import open_model

QUERIES = ["How many people live in Berlin?", "Où est le café?"]
PASSAGES = ["Berlin had a population of 3,520,031 registered inhabitants.", "It rains."]


def ours_of(folder):
    source = open_model(str(folder))
    return load_model(source.spec, source, will_train=False)


def theirs_on(model, features):
    names = {"input_ids": "input_ids", "attention_mask": "input_mask", "token_type_ids": "segment_ids"}
    with torch.no_grad():
        return model.eval()(
            **{a: torch.tensor(features[b]).long() for a, b in names.items()}, output_hidden_states=True
        )


def assert_close(ours, theirs, tolerance=1e-4):
    difference = np.abs(np.asarray(ours) - np.asarray(theirs)).max()
    print(f"largest difference {difference:.1e}")
    assert difference < tolerance


@pytest.mark.slow
def test_base_matches_in_hidden_states_and_both_heads():
    folder = hub("google-bert/bert-base-uncased")
    batch = transformers.AutoTokenizer.from_pretrained(folder)(QUERIES, PASSAGES, padding=True, return_tensors="np")
    features = {
        "input_ids": batch["input_ids"],
        "input_mask": batch["attention_mask"],
        "segment_ids": batch["token_type_ids"],
    }
    real = features["input_mask"] > 0
    ours, theirs = ours_of(folder), theirs_on(transformers.BertForPreTraining.from_pretrained(folder), features)
    states = ours.encoder.hidden_states(features, Mode(), slice(None))
    assert_close(np.stack(states)[:, real], np.stack(theirs.hidden_states)[:, real])
    outputs = ours(features | {"masked_lm_positions": np.indices(real.shape)[1]}, mode=Mode())
    assert_close(outputs["masked_lm_logits"][real], theirs.prediction_logits[real])
    assert_close(outputs["next_sentence_logits"], theirs.seq_relationship_logits)
    assert bert_tf.load(folder).predict("the capital of france is [MASK].")["tokens"][0][0] == "paris"


@pytest.mark.slow
def test_sentence_vectors_and_reranking_match():
    folder = hub("sentence-transformers/all-MiniLM-L6-v2")
    batch = transformers.AutoTokenizer.from_pretrained(folder)(PASSAGES, padding=True, return_tensors="pt")
    states = transformers.AutoModel.from_pretrained(folder)(**batch).last_hidden_state.detach()
    vectors = torch.nn.functional.normalize((states * batch["attention_mask"][..., None]).sum(1))
    assert_close([row["embedding"] for row in bert_tf.load(folder).predict(PASSAGES)], vectors)

    folder = hub("cross-encoder/ms-marco-MiniLM-L6-v2")
    batch = transformers.AutoTokenizer.from_pretrained(folder)(QUERIES, PASSAGES, padding=True, return_tensors="pt")
    logits = transformers.AutoModelForSequenceClassification.from_pretrained(folder)(**batch).logits.detach()
    assert_close([row["score"] for row in bert_tf.load(folder).predict(text=QUERIES, text_pair=PASSAGES)], logits[:, 0])


def assert_opens_alike(folder, class_name):
    """A folder that we trained loads in `transformers` with no weight missing, and gives our logits."""
    assert transformers.AutoConfig.from_pretrained(folder).architectures == [class_name]
    model, loading = getattr(transformers, class_name).from_pretrained(folder, output_loading_info=True)
    unused = {
        key for key in loading.pop("unexpected_keys") if not key.startswith(("bert.pooler.", "cls.seq_relationship."))
    }
    assert not unused and not any(loading.values()), loading
    assert (
        transformers.AutoTokenizer.from_pretrained(folder)(*EXPECTED["texts"][0])["input_ids"]
        == EXPECTED["input_ids"][0][:18]
    )
    features = {name: np.array(EXPECTED[name]) for name in ("input_ids", "input_mask", "segment_ids")}
    real = features["input_mask"] > 0
    if class_name == "BertForMultipleChoice":
        features = {name: values[None] for name, values in features.items()}
    theirs = theirs_on(model, features)
    names = {"masked_lm_logits": "prediction_logits" if class_name == "BertForPreTraining" else "logits"}
    names["next_sentence_logits"] = "seq_relationship_logits"
    for name, logits in ours_of(folder)(
        features | {"masked_lm_positions": np.indices(real.shape)[1]}, mode=Mode()
    ).items():
        if name == "vector":  # What our head reads, which `transformers` does not output.
            continue
        rows = real if logits.shape[:2] == real.shape else slice(None)
        assert_close(logits.numpy()[rows], theirs[names.get(name, name)].numpy()[rows])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("flags", "class_name"),
    [({}, "BertForPreTraining"), ({"next_sentence": False}, "BertForMaskedLM"), ({"causal": True}, "BertLMHeadModel")],
)
def test_pre_trained_models_open_in_transformers(cli, pretraining, flags, class_name):
    cli("pretrain", **pretraining, **flags)
    assert_opens_alike(pretraining["output_dir"] / "model", class_name)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("task", "class_name"),
    [
        ("classes", "BertForSequenceClassification"),
        ("regression", "BertForSequenceClassification"),
        ("swag", "BertForMultipleChoice"),
        ("squad", "BertForQuestionAnswering"),
        ("ner", "BertForTokenClassification"),
    ],
)
def test_fine_tuned_models_open_in_transformers(trained, task, class_name):
    assert_opens_alike(trained(task) / "model", class_name)


def test_a_folder_that_transformers_saved_opens_here(trained, tmp_path):
    folder = trained("squad") / "model"
    model = transformers.AutoModelForSequenceClassification.from_pretrained(folder, num_labels=3)
    model.to(torch.bfloat16).save_pretrained(tmp_path, max_shard_size="20KB")
    transformers.AutoTokenizer.from_pretrained(folder).save_pretrained(tmp_path)
    logits = model.float().eval()(torch.tensor([EXPECTED["input_ids"][2][:3]])).logits.detach()
    assert_close(bert_tf.load(tmp_path).predict("Snow")["probabilities"], logits.softmax(1)[0])
