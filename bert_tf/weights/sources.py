"""Opens any source of weights, and settles its config, vocabulary and casing against the options."""

import dataclasses
import os

from bert_tf.model.config import GELU_TANH, PRESETS, BertConfig
from bert_tf.model.names import BLOCKS
from bert_tf.weights.depth import with_fewer_layers
from bert_tf.weights.folder import read_config, read_folder
from bert_tf.weights.heads import SentenceHead
from bert_tf.weights.locate import Location, locate
from bert_tf.weights.options import ModelDetails
from bert_tf.weights.sentence_files import encoder_folder
from bert_tf.weights.settings_files import optional_json
from bert_tf.weights.stored import ModelSpec, StoredModel, head_of_tensors
from bert_tf.weights.tokenizer_files import TOKENIZER_CONFIG, read_tokenizer
from data_prep.io import atomic, files
from data_prep.io.console import InputError, warn
from data_prep.text.tokenizer import read_vocab
from data_prep.text.tokenizer_json import JsonVocab
from data_prep.text.vocab import Vocab

_SHAPE_FIELDS = ("num_hidden_layers", "hidden_size", "num_attention_heads", "intermediate_size")


def resolve_casing(given: bool | None, stated: bool | None, vocab: Vocab | None) -> bool:
    """Decides `do_lower_case` by the option, else by what the model states, else by what its vocabulary suggests."""
    expected = stated
    if expected is None and vocab is not None:
        expected = not vocab.looks_cased
    if given is not None and expected is not None and given != expected:
        if isinstance(vocab, JsonVocab):
            raise InputError(f"`do_lower_case` contradicts {vocab.origin}, which settles the casing. Leave it out.")
        warn(
            f"`do_lower_case={str(given).lower()}` contradicts the model, which is "
            f"{'uncased' if expected else 'cased'}. Following it. Leave it out to follow the model."
        )
    return given if given is not None else expected is not False


def open_vocab(name: str) -> tuple[Vocab, bool | None]:
    """Returns the vocabulary in a file or in any model, and its `do_lower_case` where that is stated."""
    path = os.path.expanduser(name)
    if files.is_file(path) and not files.is_file(os.path.splitext(path)[0] + ".index"):
        folder = os.path.dirname(path)
        if os.path.basename(path) == Vocab.file_name:  # This file counts, even if another tokenizer lies beside it.
            return read_vocab(path), optional_json(folder, TOKENIZER_CONFIG).get("do_lower_case")
        if os.path.basename(path) != JsonVocab.file_name:
            return read_vocab(path), None
    else:
        folder = encoder_folder(locate(name, with_weights=False).folder)
    vocab, lower = read_tokenizer(folder)
    if vocab is None:
        raise InputError(f"{name} has no vocab.txt. Name a vocabulary file.")
    return vocab, lower


def _is_preset(name: str | None) -> bool:
    return name is not None and name.lower() in PRESETS and not files.is_file(name)


def _named_config(name: str) -> tuple[str, BertConfig]:
    """Returns the family and the config of a preset or of a config file."""
    if _is_preset(name):
        return ModelSpec.family, BertConfig.preset(name.lower())
    if not files.is_file(name):
        raise InputError(f"`bert_config_file`: {name} is neither a file nor one of {', '.join(PRESETS)}.")
    family, config = read_config(name, is_handwritten=True)
    return family.model_type, config


def _read_tensorflow(location: Location, origin: str, given: BertConfig | None) -> StoredModel:
    import tensorflow as tf

    from bert_tf.weights import garden, google

    name = os.path.basename(str(location.prefix))
    try:
        with atomic.local_copy(location.folder, f"{name}.") as folder:
            reader = tf.train.load_checkpoint(os.path.join(folder, name))
            is_garden = reader.has_tensor(garden.OBJECT_GRAPH)
            tensors = garden.read_garden(reader, origin) if is_garden else google.read_google(reader)
            step = int(reader.get_tensor("global_step")) if reader.has_tensor("global_step") else 0
            by_shapes = garden.config_of_garden(reader, tensors) if is_garden else None
    except (tf.errors.OpError, IndexError, RuntimeError) as error:
        raise InputError(f"{location.prefix} is incomplete or corrupt ({error}). Fetch it again.") from None
    beside = [os.path.join(location.folder, name) for name in ("bert_config.json", "config.json")]
    config = next((BertConfig.from_json_file(path) for path in beside if files.is_file(path)), None)
    config = config or by_shapes or given
    if config is None:
        raise InputError(f"{origin} has no bert_config.json beside it. Name one with `bert_config_file`.")
    vocab, lower = read_tokenizer(location.folder)
    spec = ModelSpec(config, head_of_tensors(tensors), vocab, lower is not False)
    return StoredModel(dataclasses.replace(spec, global_step=step), tensors, origin, lower is not None)


def _read(name: str, given: BertConfig | None) -> StoredModel:
    location = locate(name)
    stored = _read_tensorflow(location, name, given) if location.prefix else read_folder(location.folder, name)
    if not any(tensor.startswith(BLOCKS) for tensor in stored.tensors):
        raise InputError(f"{name} holds no BERT encoder weights. Choose a BERT checkpoint.")
    doubt = location.doubt or stored.doubt
    if location.may_lack_files and isinstance(stored.spec.head, SentenceHead):
        doubt = "is cached without its modules.json, which may hold its pooling. Load it once online."
    return dataclasses.replace(stored, revision=location.revision, doubt=doubt)


def _check_same_vocab(given: Vocab, own: Vocab, origin: str) -> None:
    changed = sum(a != b for a, b in zip(given.tokens, own.tokens, strict=False)) + abs(len(given) - len(own))
    if changed > 0.05 * len(own):
        raise InputError(f"{given.origin} is not the vocabulary of {origin}. Leave `vocab_file` out, or name that one.")
    if changed:  # For example, domain words may have replaced [unused] ones.
        warn(f"{given.origin} differs from the vocabulary of {origin} in {changed:,} entries.")


def _resolved_config(
    stored: StoredModel, given: BertConfig | None, vocab: Vocab | None, options: ModelDetails
) -> BertConfig:
    own = stored.spec.config
    changes = options.config_changes()
    is_preset = _is_preset(options.bert_config_file)
    # A preset only names a shape. Given weights, the rest (the GELU among it) comes from their source.
    config = given if given and not is_preset else own
    if not stored.tensors and is_preset:
        if vocab is None:
            raise InputError(f"`bert_config_file={stored.origin}` takes its vocabulary size from `vocab_file`. Add it.")
        config = dataclasses.replace(config, vocab_size=len(vocab))
    # A family's default padding id may lie outside a new model's vocabulary.
    pad_is_out_of_range = not stored.tensors and config.pad_token_id >= config.vocab_size
    # Some configs state another padding token than their tokenizer. In RoBERTa's family that id also sets the first
    # position, so it must stay.
    tokenizer_decides = isinstance(vocab, JsonVocab) and vocab.specials.pad in vocab.ids and not config.first_position
    if vocab and (pad_is_out_of_range or tokenizer_decides):
        config = dataclasses.replace(config, pad_token_id=vocab.template.pad)
    config = dataclasses.replace(config, **{"causal": config.causal or own.causal, **changes})
    if stored.tensors:
        for name in _SHAPE_FIELDS:
            wanted = changes.get(name, getattr(given or config, name))
            found = getattr(own, name)
            if wanted != found:
                raise InputError(
                    f"{name} is {found} in {stored.origin}, but the options ask for {wanted}. "
                    "Leave out `bert_config_file` and the sizes: a model brings its own config."
                )
    if vocab and len(vocab) > config.vocab_size:
        raise InputError(
            f"{vocab.origin} has {len(vocab):,} tokens, but the model's embedding table has {config.vocab_size:,} "
            "(vocab_size). Use the vocabulary that belongs to the model."
        )
    return config


def open_model(
    model: str | StoredModel | None,
    options: ModelDetails = ModelDetails(),  # noqa: B008
    fallback: tuple[Vocab | None, bool | None] = (None, None),
) -> StoredModel:
    """With no `model`, the result has no tensors. `fallback` is the vocabulary and casing of last resort."""
    config_name = options.bert_config_file
    is_preset = _is_preset(config_name)
    family, given = _named_config(config_name) if config_name else (ModelSpec.family, None)
    if isinstance(model, StoredModel):
        stored = model
    elif model is not None and not isinstance(model, str):
        raise InputError(f"`init_checkpoint` must be a name, a path or a loaded model, not {type(model).__name__}.")
    elif model:
        # Only a TensorFlow checkpoint can lack a config, and those were trained with the tanh GELU.
        stored = _read(model, dataclasses.replace(given, hidden_act=GELU_TANH) if given and is_preset else given)
    elif given:
        stored = StoredModel(ModelSpec(given, SentenceHead(), family=family), {}, config_name, casing_is_known=False)
    else:
        raise InputError("Name a model with `init_checkpoint`, or a size for a new one with `bert_config_file`.")

    stored = with_fewer_layers(stored, options.config_changes().get("num_hidden_layers"))
    own = stored.spec
    vocab, stated = open_vocab(options.vocab_file) if options.vocab_file else (own.vocab, None)
    if options.vocab_file and vocab and own.vocab:
        _check_same_vocab(vocab, own.vocab, stored.origin)
        if isinstance(own.vocab, JsonVocab) and not isinstance(vocab, JsonVocab):
            warn(f"`vocab_file` replaces the tokenizer of {stored.origin}, with its settings and its added tokens.")
    vocab = vocab or fallback[0]
    if vocab is None and given and not is_preset:
        vocab = read_tokenizer(os.path.dirname(config_name))[0]
    if stored.casing_is_known:
        stated = own.do_lower_case
        if stored.tensors and options.do_lower_case not in (None, stated):
            kind = "uncased" if stated else "cased"
            raise InputError(f"`do_lower_case` contradicts {stored.origin}, which was trained {kind}. Leave it out.")
    elif stated is None:
        stated = fallback[1]
    config = _resolved_config(stored, given, vocab, options)
    lower = resolve_casing(options.do_lower_case, stated, vocab)
    spec = dataclasses.replace(own, config=config, vocab=vocab, do_lower_case=lower)
    return dataclasses.replace(stored, spec=spec, casing_is_known=True)
