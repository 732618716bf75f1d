"""The options of serving."""

import ipaddress
import os

from bert_tf.inference.options import MAX_WINDOWED_CHARS
from data_prep.io.console import InputError
from data_prep.options import Options, Path, count, path, switch, text

KEY_VARIABLE = "BERT_TF_API_KEY"


class Address(Options):
    """Address"""

    host: str = text("127.0.0.1", "The address to listen on. 0.0.0.0 is every one, and needs a key.")
    port: int = count(8501, "The port. 0 takes any that is free.", low=0, high=65535)
    model_name: str = text("bert", "The model's name in TF Serving's paths.")
    api_key: str | None = text(
        None, f"The bearer token that clients must send. Default: ${KEY_VARIABLE}, which other users cannot see."
    )
    allow_without_key: bool = switch(False, "Answer anyone who can reach the address, or a proxy in front of it.")

    @property
    def key(self) -> str | None:
        return self.api_key or os.environ.get(KEY_VARIABLE) or None

    @property
    def is_local_only(self) -> bool:
        """Whether only local clients may connect, because there is no key and `allow_without_key` is off."""
        return not (self.key or self.allow_without_key)

    def check(self) -> None:
        super().check()
        if self.is_local_only and not is_loopback(self.host):
            raise InputError(
                f"Other machines can reach `host={self.host}`. Set {KEY_VARIABLE} or `api_key`, "
                "or pass `allow_without_key`."
            )
        if self.key and not (self.key.isascii() and self.key.isprintable() and self.key == self.key.strip()):
            raise InputError("The API key must be printable ASCII with no space at either end, to fit in a header.")
        if not self.model_name.replace("-", "").replace("_", "").replace(".", "").isalnum():
            raise InputError("`model_name` may hold only letters, digits, dots, hyphens and underscores.")


class Limits(Options):
    """Limits"""

    max_body_bytes: int = count(4_000_000, "The largest request. A larger one gets 413.")
    max_texts: int = count(2048, "The most examples in a request, or choices in an example. More get 413.")
    max_text_length: int = count(
        MAX_WINDOWED_CHARS, "Characters in a text that is read in full, for entities or a question. More get 413."
    )
    max_queue: int = count(
        8192, "The most examples that wait. A request that needs over half of the room that is left gets 503."
    )
    batch_tokens: int = count(512, "About how many tokens the model reads in one batch. On a GPU, raise it.")


class SearchServing(Options):
    """Search"""

    index: Path = path("Serves search of this index. `model` then only says where the index's model has moved.")
    reader: Path = path("A model that answers questions from the index's passages.")
    reranker: Path = path("A cross-encoder, which reranks the best results.")

    def check(self) -> None:
        super().check()
        if not self.index and (given := self.given("reader", "reranker")):
            raise InputError(f"`{next(iter(given))}` needs an `index`.")


class ServerOptions(Address, Limits):
    pass


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
