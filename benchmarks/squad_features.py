"""SQuAD features beside Model Garden's `squad_lib`, from the JSON file to the written records.

Run: python -m benchmarks.squad_features
"""

import json
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.measure import DATA, run, vocab_file
from bert_tf import startup
from data_prep.datasets.squad import Windowing, read_squad, squad_features
from data_prep.io.sources import Source
from data_prep.records.writer import encode_blocks, write_records
from data_prep.text.wordpiece import FullTokenizer

FULL_SIZE = 130_000


def ours(path: str, output: str, vocab: str) -> None:
    slabs = squad_features(read_squad(Source(path), True, True), FullTokenizer(vocab), Windowing(384, 128, 64), True)
    write_records(output, map(encode_blocks, slabs), {})


def main(folder: Path) -> None:
    from official.nlp.data import squad_lib

    def garden(path: str, output: str, vocab: str) -> None:
        squad_lib.generate_tf_record_from_json_file(path, vocab, output, version_2_with_negative="v2" in path)

    vocab = vocab_file()
    for path in (DATA / "squad/train-v1.1.json", DATA / "squad/train-v2.0.json"):
        seconds = []
        for build in (ours, garden, ours):
            started = time.perf_counter()
            build(str(path), f"{folder}/records", vocab)
            seconds.append(time.perf_counter() - started)
        mean = (seconds[0] + seconds[2]) / 2
        print(f"{path.name}: Model Garden {seconds[1]:.1f} s, bert-tf {mean:.2f} s, ratio {seconds[1] / mean:.1f}")

    articles = json.loads((DATA / "squad/train-v2.0.json").read_text())["data"]
    questions = sum(len(paragraph["qas"]) for article in articles for paragraph in article["paragraphs"])
    copies = -(-FULL_SIZE // questions)
    (folder / "full.json").write_text(json.dumps({"data": articles * copies}))
    cost = run("-m", "benchmarks.squad_features", folder / "full.json", folder / "records", vocab)
    print(f"{questions * copies:,} questions: {cost.seconds:.0f} s, {cost.peak_mb:.0f} MB peak, TensorFlow included")


if __name__ == "__main__":
    startup.start()
    if sys.argv[1:]:
        ours(*sys.argv[1:])
    else:
        with tempfile.TemporaryDirectory() as scratch:
            main(Path(scratch))
