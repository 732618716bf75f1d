"""PyTorch `transformers`: fused AdamW, each batch cut to its longest row, and word logits only where masked."""

import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from torch.nn.functional import cross_entropy, dropout, normalize

from benchmarks import workloads
from benchmarks.contest import Play
from data_prep.text.sequences import Features

_TOKENS_PER_BATCH = 256
_INPUTS = {"input_ids": "input_ids", "attention_mask": "input_mask", "token_type_ids": "segment_ids"}


def adamw(model: torch.nn.Module, rate: float, weight_decay: float = workloads.WEIGHT_DECAY) -> torch.optim.AdamW:
    groups = [
        {"params": [weight for weight in model.parameters() if weight.ndim == rank], "weight_decay": decay}
        for rank, decay in ((2, weight_decay), (1, 0.0))
    ]
    return torch.optim.AdamW(groups, rate, eps=workloads.EPSILON, fused=True)


def train(folder: Path, grouped: bool = False, autocast: bool = False) -> Play:
    work = workloads.read_work(folder)
    work = work._replace(rounds=work.grouped_rounds) if grouped else work
    kind = transformers.BertForPreTraining if work.pretrains else transformers.BertForSequenceClassification
    sizes = ("vocab_size", "hidden_size", "num_hidden_layers", "num_attention_heads", "intermediate_size")
    model = kind(transformers.BertConfig(**{name: getattr(work.config, name) for name in sizes})).train()
    names = dict(_INPUTS)
    if work.config == workloads.DISTILBERT:
        model = transformers.DistilBertForSequenceClassification(transformers.DistilBertConfig()).train()
        del names["token_type_ids"]
    return _training(work, model, names, autocast)


def fine_tune(folder: Path, name: str, lora_rank: int | None = None, grouped: bool = False) -> Play:
    """A published model. `peft` puts its adapters on the same layers as ours."""
    work = workloads.read_work(folder)
    kind = transformers.AutoModelForSequenceClassification
    model = kind.from_pretrained(name, num_labels=2, ignore_mismatched_sizes=True, dtype="float32")
    names = {
        key: value for key, value in _INPUTS.items() if key != "token_type_ids" or model.config.model_type == "bert"
    }
    if lora_rank:
        import peft

        layers = r".*encoder.*(query|key|value|attention.output.dense|intermediate.dense)"
        model = peft.get_peft_model(model, peft.LoraConfig(task_type="SEQ_CLS", r=lora_rank, target_modules=layers))
    return _training(work._replace(rounds=work.grouped_rounds) if grouped else work, model.train(), names, False)


def small_step(folder: Path, name: str, labels: int, autocast: bool, compiles: bool) -> Play:
    """A linear head on each token for a tagger, and else on the tokens' mean. As ours, it has no decay."""
    work = workloads.read_work(folder)
    encoder = transformers.AutoModel.from_pretrained(name, add_pooling_layer=False).train()
    head = torch.nn.Linear(encoder.config.hidden_size, labels)
    encode = torch.compile(encoder, dynamic=True) if compiles else encoder

    def loss_of(batch: dict[str, torch.Tensor]) -> torch.Tensor:
        states = encode(**{theirs: batch[ours].contiguous() for theirs, ours in _INPUTS.items()}).last_hidden_state
        if "label_mask" in batch:
            used = batch["label_mask"] != 0
            return cross_entropy(head(dropout(states[used], 0.1)), batch["label_ids"][used])
        return cross_entropy(
            head(normalize((states * batch["input_mask"][:, :, None]).sum(1))), batch["label_ids"][:, 0]
        )

    model = torch.nn.ModuleList([encoder, head])
    return _stepping(work._replace(rounds=work.grouped_rounds), model, loss_of, autocast, weight_decay=0.0)


def _training(work: workloads.Work, model: torch.nn.Module, names: dict[str, str], autocast: bool) -> Play:
    def loss_of(batch: dict[str, torch.Tensor]) -> torch.Tensor:
        inputs = {theirs: batch[ours] for theirs, ours in names.items()}
        if not work.pretrains:
            return cross_entropy(model(**inputs).logits, batch["label_ids"][:, 0])
        encoded = model.bert(**inputs)
        used = batch["masked_lm_weights"].nonzero(as_tuple=True)
        masked = encoded.last_hidden_state[used[0], batch["masked_lm_positions"][used]]
        words, order = model.cls(masked, encoded.pooler_output)
        return cross_entropy(words, batch["masked_lm_ids"][used]) + cross_entropy(order, batch["next_sentence_labels"])

    return _stepping(work, model, loss_of, autocast)


def _stepping(
    work: workloads.Work,
    model: torch.nn.Module,
    loss_of: Callable[..., torch.Tensor],
    autocast: bool,
    weight_decay: float = workloads.WEIGHT_DECAY,
) -> Play:
    optimizer = adamw(model, workloads.LEARNING_RATE, weight_decay)

    def step(features: Features) -> float:
        with torch.autocast("cpu", torch.bfloat16, enabled=autocast):
            loss = loss_of({name: torch.from_numpy(values).long() for name, values in features.items()})
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), workloads.MAX_GRAD_NORM, foreach=True)
        optimizer.step()
        optimizer.zero_grad()
        return loss.item()

    return workloads.playing(work, step)


def predict(folder: Path, precision: str = "float32") -> Play:
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder / "model")
    model = transformers.BertForSequenceClassification.from_pretrained(folder / "model", dtype=precision).eval()

    def classify(pairs: Sequence[workloads.Pair]) -> np.ndarray:
        inputs = tokenizer(list(pairs), padding=True, truncation=True, max_length=workloads.LENGTH, return_tensors="pt")
        with torch.inference_mode():
            return model(**inputs).logits.float().softmax(-1).numpy()

    return workloads.classifying(workloads.read_work(folder), classify)


def _write_onnx(model: Any, example: dict[str, torch.Tensor], folder: Path) -> None:
    """As it is exported, with ONNX Runtime's fusions, and in its int8."""
    import onnx
    from onnxruntime import quantization
    from onnxruntime.transformers import optimizer

    names = [name for name in _INPUTS if name in example]
    torch.onnx.export(
        model,
        tuple(example[name] for name in names),
        folder / "model.onnx",
        input_names=names,
        output_names=["logits"],
        dynamic_axes={name: {0: "batch", 1: "length"} for name in names},
        opset_version=17,
        dynamo=False,
    )
    fused = optimizer.optimize_model(str(folder / "model.onnx"), "bert", opt_level=0)
    fused.save_model_to_file(str(folder / "fused.onnx"))
    types = {"DefaultTensorType": onnx.TensorProto.FLOAT}
    quantization.quantize_dynamic(folder / "fused.onnx", folder / "int8.onnx", extra_options=types)


def write_onnx(folder: Path, name: str) -> Play:
    """A published classifier, as a folder that servers around ONNX Runtime open."""

    def write(_: int) -> None:
        tokenizer = transformers.AutoTokenizer.from_pretrained(name)
        model = transformers.AutoModelForSequenceClassification.from_pretrained(name, attn_implementation="eager")
        example = tokenizer(["One.", "And two."], padding=True, return_tensors="pt", return_token_type_ids=False)
        _write_onnx(model.eval(), example, folder)
        tokenizer.save_pretrained(folder / "peer")
        model.config.save_pretrained(folder / "peer")
        (folder / "fused.onnx").rename(folder / "peer/model.onnx")

    return write


def write_models(folder: Path, name: str, kind: str, examples: list[Any]) -> Play:
    """Writes the model that all contestants predict with, in each one's own format. `examples` calibrate int8."""
    sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]  # So that it reports to nobody.
    import nncf
    import openvino
    from ctranslate2.converters import TransformersConverter

    def write(_: int) -> None:
        torch.manual_seed(0)
        tokenizer, model_class = transformers.AutoTokenizer.from_pretrained(name), getattr(transformers, kind)
        model = model_class.from_pretrained(name, attn_implementation="eager").eval()
        tokenizer.save_pretrained(folder / "model")
        model.save_pretrained(folder / "model")
        example = tokenizer([("One.", "Two."), ("And three.", "Four.")], padding=True, return_tensors="pt")
        _write_onnx(model, example, folder)
        converted = openvino.convert_model(
            model_class.from_pretrained(folder / "model").eval(), example_input=dict(example)
        )
        openvino.save_model(converted, folder / "openvino.xml", compress_to_fp16=False)
        samples = nncf.Dataset([dict(tokenizer(*texts, return_tensors="np")) for texts in examples])
        static = nncf.quantize(converted, samples, model_type=nncf.ModelType.TRANSFORMER)
        openvino.save_model(static, folder / "openvino-int8.xml", compress_to_fp16=False)
        # Its converter knows no tagger, so it gets the encoder alone.
        transformers.BertModel.from_pretrained(folder / "model").save_pretrained(folder / "encoder")
        tokenizer.save_pretrained(folder / "encoder")
        TransformersConverter(str(folder / "encoder")).convert(str(folder / "ctranslate2"))

    return write


def embed(folder: Path, name: str) -> Play:
    """Mean vectors. Texts go in order of length, and share a batch only while they are short, so little is padding."""
    work, tokenizer = workloads.read_work(folder), transformers.AutoTokenizer.from_pretrained(name)
    model = transformers.AutoModel.from_pretrained(name).eval()

    def play(number: int) -> list[list[float]]:
        rows = tokenizer(work.rounds[number], truncation=True, max_length=8192)["input_ids"]
        order = sorted(range(len(rows)), key=lambda at: -len(rows[at]))
        vectors: dict[int, list[float]] = {}
        while order:
            size = max(1, _TOKENS_PER_BATCH // len(rows[order[0]]))
            places, order = order[:size], order[size:]
            inputs = tokenizer.pad({"input_ids": [rows[at] for at in places]}, return_tensors="pt")
            with torch.inference_mode():
                mask = inputs["attention_mask"][:, :, None]
                means = (model(**inputs).last_hidden_state * mask).sum(1) / mask.sum(1)
            vectors.update(zip(places, means.tolist(), strict=True))
        return [vectors[at] for at in range(len(rows))]

    return play
