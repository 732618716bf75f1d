"""create_pretraining_data beside Model Garden's: whole processes, default flags, 10 MB of text.

Run: python -m benchmarks.records
"""

import statistics
import tempfile
from pathlib import Path

from benchmarks.measure import Cost, bert_tf, run, vocab_file, write_wikipedia


def main(folder: Path) -> None:
    def flags(text: Path) -> list[str]:
        for old in folder.glob("records*"):  # Finished records would be kept, not written again.
            old.unlink()
        return [f"--input_file={text}", f"--output_file={folder}/records", f"--vocab_file={vocab_file()}"]

    def ours(text: Path) -> Cost:
        return bert_tf("create-pretraining-data", *flags(text))

    text = write_wikipedia(folder / "10.txt", 10)
    runs = [ours(text), ours(text)]
    garden = run("-m", "official.nlp.data.create_pretraining_data", *flags(text))
    runs += [ours(text), ours(text)]
    seconds, peak = statistics.median(r.seconds for r in runs), statistics.median(r.peak_mb for r in runs)
    print(f"Model Garden, 10 MB  {garden.seconds:6.1f} s  {garden.peak_mb:5.0f} MB")
    print(
        f"bert-tf, 10 MB       {seconds:6.1f} s  {peak:5.0f} MB  (runs: {', '.join(f'{r.seconds:.1f}' for r in runs)})"
    )
    print(f"speed ratio          {garden.seconds / seconds:6.1f}")
    large = ours(write_wikipedia(folder / "100.txt", 100))
    print(f"bert-tf, 100 MB      {large.seconds:6.1f} s  {large.peak_mb:5.0f} MB  ({large.peak_mb / peak - 1:+.0%})")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
