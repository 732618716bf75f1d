"""LitServe with batching, around ONNX Runtime. Run: python litserve_peer.py FOLDER PORT BATCH_SIZE"""

import sys
from typing import Any

import litserve
import numpy as np
import onnxruntime
import tokenizers


class Classifier(litserve.LitAPI):
    def setup(self, device: str) -> None:
        self.tokenizer = tokenizers.Tokenizer.from_file(f"{sys.argv[1]}/tokenizer.json")
        self.tokenizer.enable_padding()
        self.session = onnxruntime.InferenceSession(f"{sys.argv[1]}/model.onnx")

    def decode_request(self, request: dict[str, Any]) -> str:
        return request["input"][0]

    def predict(self, texts: list[str]) -> list[list[float]]:
        rows = self.tokenizer.encode_batch(texts)
        inputs = {"input_ids": [row.ids for row in rows], "attention_mask": [row.attention_mask for row in rows]}
        shares = np.exp(self.session.run(None, {name: np.array(each) for name, each in inputs.items()})[0])
        return (shares / shares.sum(axis=1, keepdims=True)).tolist()


if __name__ == "__main__":
    server = litserve.LitServer(Classifier(max_batch_size=int(sys.argv[3]), batch_timeout=0.002), accelerator="cpu")
    server.run(host="127.0.0.1", port=int(sys.argv[2]), log_level="error", generate_client_file=False)
