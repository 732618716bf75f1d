"""How record writing scales from 20 MB to 200 MB of documents, and its rate from a raw Wikipedia dump.

Run: python -m benchmarks.scale
"""

import bz2
import tempfile
from pathlib import Path

from benchmarks.measure import DATA, bert_tf, record_count, vocab_file, write_wikipedia


def measure(label: str, source: Path, prose: Path, *flags: str) -> None:
    records = source.with_name("records")
    paths = f"--input_file={source}", f"--output_file={records}", f"--vocab_file={vocab_file()}"
    cost = bert_tf("create-pretraining-data", *paths, *flags)
    with prose.open() as lines:
        words = sum(len(line.replace("\\n", " ").split()) for line in lines)
    print(
        f"{label:34} {words / 1e6:5.2f}M words  {cost.seconds:6.1f} s  {cost.cpu_seconds:6.1f} CPU s  "
        f"{cost.peak_mb:4.0f} MB peak  {record_count(records):9,} records  {records.stat().st_size / 1e6:7.1f} MB"
    )
    records.unlink()


def main(folder: Path) -> None:
    small, large = (write_wikipedia(folder / f"{size}.jsonl", size, as_json=True) for size in (20, 200))
    measure("20 MB", small, small)
    measure("200 MB", large, large)
    measure("20 MB, masked at training", small, small, "--mask_at_training")
    measure("20 MB, masked at training, gzip", small, small, "--mask_at_training", "--gzip_compress")

    dump, prose = folder / "dump.bz2", folder / "dump.txt"
    dump.write_bytes(next(DATA.glob("wikipedia/dump/enwiki-latest*")).read_bytes())
    bert_tf("corpus", f"--input_file={dump}", f"--output_file={prose}")
    measure(f"dump, {len(bz2.decompress(dump.read_bytes())) / 1e6:.1f} MB of XML", dump, prose)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
