"""Small data sets for each task, made from the fixture's own text."""

import csv
import random

from helpers import TF1, write, write_squad

DOCUMENTS = [document.splitlines() for document in (TF1 / "corpus.txt").read_text().split("\n\n")]
ROWS = [
    (sentence, label)
    for label, document in zip(("boat", "bread", "bees"), DOCUMENTS, strict=False)
    for sentence in document
]
TAGGED = [
    "the/O keeper/B-PER walks/O to/O the/O northern/B-LOC mountains/I-LOC ./O",
    "a/O well-known/B-PER painter/I-PER 's/O dog/O sleeps/O",
    "(/O baker/B-PER )/O and/O captain/B-PER driver/B-PER visit/O u.s./B-LOC ,/O 山/B-LOC",
    "nobody/O reads/O",
]


PLANTED = {"bread": "food", "boat": "sea", "dog": "animal"}


def planted_rows(count, seed):
    """Random words, and among them one that decides the label."""
    rng, rows = random.Random(seed), []
    for _ in range(count):
        words = rng.choices("the a keeper baker captain walks reads sleeps snow honey to and".split(), k=6)
        words[rng.randrange(6)] = word = rng.choice(list(PLANTED))
        rows.append({"text": " ".join(words), "label": PLANTED[word]})
    return rows


def write_csv(path, header, rows, **options):
    with open(path, "w", newline="", encoding=options.pop("encoding", "utf-8")) as file:
        csv.writer(file, **options).writerows([header, *rows])
    return path


def read_csv(path, **options):
    with open(path, newline="", encoding="utf-8") as file:
        return list(csv.reader(file, **options))


def write_conll(path, sentences=TAGGED):
    blocks = ["\n".join(" NN ".join(word.rsplit("/", 1)) for word in sentence.split()) for sentence in sentences]
    return write(path, "-DOCSTART- -X- O\n\n" + "\n\n".join(blocks) + "\n")


def write_swag(path, order=(0, 1, 2, 3)):
    rng, rows = random.Random(0), []
    for index in range(16):
        endings = rng.sample(["reads.", "sleeps.", "laughs.", "dances."], 4)
        endings[index % 4] = 'buys bread, "honey".'
        rows.append([index, ROWS[index][0], "She", *(endings[at] for at in order), order.index(index % 4)])
    return write_csv(path, ["", "sent1", "sent2", *(f"ending{at}" for at in range(4)), "label"], rows)


def write_squad_v1(path):
    return write_squad(path, *((d[0], [("who is it?", " ".join(d[0].split()[1:3]))]) for d in DOCUMENTS))


def write_task(task, folder):
    """The command, and its data flags."""
    if task == "squad":
        paragraphs = [
            (
                " ".join(d),
                [(f"who {s.split()[2]}?", " ".join(s.split()[3:5])) for s in d[::2]] + [("is it snow?", None)],
            )
            for d in DOCUMENTS
        ]
        path = write_squad(folder / "data.json", *paragraphs)
        return "squad", {
            "train_file": path,
            "predict_file": path,
            "version_2_with_negative": True,
            "max_seq_length": 40,
            "doc_stride": 16,
        }
    if task == "classes":
        command, path = "classify", write_csv(folder / "data.csv", ["text", "label"], ROWS)
    elif task == "regression":
        rows = [(text, text if index % 2 else "snow", index % 2 + 0.5) for index, (text, _) in enumerate(ROWS)]
        command, path = "classify", write_csv(folder / "data.csv", ["sentence1", "sentence2", "score"], rows)
    elif task == "swag":
        command, path = "swag", write_swag(folder / "data.csv")
    else:
        command, path = "ner", write_conll(folder / "data.conll", [*TAGGED * 3, " ".join(TAGGED * 2)])
    return command, {"train_file": path, "eval_file": path, "predict_file": path, "max_seq_length": 24}
