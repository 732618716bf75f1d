"""Published folders whose tokenizer or settings are stored in a less usual way."""

import io
import json
import shutil

import pytest
import sentencepiece
import tokenizers
import transformers
from helpers import FIXTURES, hub, sample_sentences, write

import bert_tf
from bert_tf.weights.folder import read_folder
from bert_tf.weights.tokenizer_files import read_tokenizer

pytestmark = pytest.mark.slow
TEXTS = ["L'homme  boards the ferry.", " Ünknown 猫 ２ ", *sample_sentences()[:20]]


def assert_same_ids(folder):
    ours, theirs = read_tokenizer(str(folder))[0].library, transformers.AutoTokenizer.from_pretrained(folder)
    for text in TEXTS:
        assert ours.encode(text, "the boat").ids == theirs(text, "the boat")["input_ids"], text


@pytest.mark.parametrize(
    ("name", "kind", "settings"),
    [
        (
            "spm.model",
            "DebertaV2Tokenizer",
            {"pad_id": 0, "bos_id": 1, "eos_id": 2, "unk_id": 3}
            | {"pad_piece": "[PAD]", "bos_piece": "[CLS]", "eos_piece": "[SEP]", "unk_piece": "[UNK]"},
        ),
        ("sentencepiece.bpe.model", "XLMRobertaTokenizer", {}),
    ],
)
def test_a_sentencepiece_model_alone_gives_the_ids_of_transformers(tmp_path, name, kind, settings):
    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(sample_sentences()), model_writer=model, vocab_size=200, minloglevel=2, **settings
    )
    (tmp_path / name).write_bytes(model.getvalue())
    write(tmp_path / "tokenizer_config.json", json.dumps({"tokenizer_class": kind}))
    assert_same_ids(tmp_path)


def test_wordpiece_under_another_class_keeps_its_own_steps(tmp_path):
    tokens = ["<s>", "<pad>", "</s>", "<unk>", "<mask>", "L'", "L", "'", "homme"]
    library = tokenizers.Tokenizer(
        tokenizers.models.WordPiece({token: at for at, token in enumerate(tokens)}, unk_token="<unk>")
    )
    library.pre_tokenizer = tokenizers.pre_tokenizers.Split("'", "merged_with_previous")
    library.post_processor = tokenizers.processors.RobertaProcessing(("</s>", 2), ("<s>", 0))
    library.save(str(tmp_path / "tokenizer.json"))
    write(tmp_path / "tokenizer_config.json", json.dumps({"tokenizer_class": "RobertaTokenizer"}))
    assert read_tokenizer(str(tmp_path))[0].library.encode("L'homme").tokens == ["<s>", "L'", "homme", "</s>"]


def test_a_modernbert_with_a_plain_vocabulary_opens_in_transformers(tmp_path):
    model = bert_tf.load(FIXTURES / "stored_v3/modernbert/model")
    model.save(tmp_path / "m")
    theirs = transformers.AutoTokenizer.from_pretrained(tmp_path / "m")
    assert theirs("the boat")["input_ids"] == model.tokenize("the boat")["input_ids"][0].tolist()
    assert read_folder(str(tmp_path / "m")).spec.vocab.sha256 == model.stored().spec.vocab.sha256


def test_the_settings_of_sentence_transformers_are_read_as_it_reads_them(tmp_path):
    folder = shutil.copytree(hub("cross-encoder/ms-marco-MiniLM-L6-v2"), tmp_path / "m")
    assert read_folder(str(folder)).spec.head.output == ""
    write(folder / "config_sentence_transformers.json", '{"activation_fn": "torch.nn.modules.activation.Sigmoid"}')
    (folder / "sentence_bert_config.json").unlink(missing_ok=True)
    write(folder / "sentence_roberta_config.json", '{"max_seq_length": 77}')
    spec = read_folder(str(folder)).spec
    assert (spec.head.output, spec.text.max_seq_length) == ("sigmoid", 77)


def test_padding_is_the_tokenizers_whatever_the_config_says():
    from bert_tf.weights.sources import open_model

    spec = open_model(hub("sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2")).spec
    assert spec.vocab.tokens[spec.config.pad_token_id] == "<pad>"
