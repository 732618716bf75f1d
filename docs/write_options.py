"""Writes options.md from the options' declarations. Run: make docs"""

from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from bert_tf.cli.flags import as_flag, flag_sections
from bert_tf.cli.main import JOBS, load_command
from data_prep.io.console import spelled, spelling_options
from data_prep.options import Option

PAGE = Path(__file__).with_name("options.md")
_OPENING = """# Options

`bert-tf COMMAND --help` prints one command's options, and this page has them all. A flag is written as in
`--max_steps=10`, and a switch as `--xla` or `--xla=false`. `--flagfile=FILE` reads more flags from a file.
In [Python](python.md), each option is a keyword of the same name, except those that name the model, the data
and the actions.

The defaults of fine-tuning that are shown here are the paper's. With `--recipe=auto`, a run
[chooses them for itself](fine-tuning.md#what-auto-chooses). `make docs` writes this page from the declarations."""

# The commands of "Start" come last, since they borrow the other commands' options.
_COMMANDS = [name for job in sorted(JOBS, key=lambda job: job == "Start") for name in JOBS[job]]


def _row(name: str, option: Option) -> str:
    value = as_flag(name, str(option.default)).partition("=")[2]
    default = "" if option.default is None else f"`{value}`"
    meaning = spelled(option.description).replace("|", r"\|").replace("<", "&lt;")
    return f"| `--{name}` | {default} | {meaning} |"


def _entry(command: str, first_shown: dict[str, str]) -> Iterator[str]:
    """Shows only the rows that are new. `first_shown` gives each earlier row's command, and gains the new rows."""
    main = load_command(command)
    required = ", ".join(f"`--{name}`" for name in main.required)
    needs = f" It needs {required}." if required else ""
    yield from ("", f"## {command}", "", f"{spelled(' '.join(main.description.split()))}{needs}")
    table, borrowed = [], defaultdict(list)
    for title, options in flag_sections(main.groups).items():
        rows = {name: _row(name, option) for name, option in options.items()}
        new = [row for row in rows.values() if row not in first_shown]
        if new:
            table += [f"| **{spelled(title)}** | | |", *new]
        for name, row in rows.items():
            if first_shown.setdefault(row, command) != command:
                borrowed[first_shown[row]].append(f"`--{name}`")
    if table:
        yield from ("", "| Option | Default | Meaning |", "|---|---|---|", *table)
    for other, flags in borrowed.items():
        yield from ("", f"It shares these with [`{other}`](#{other}): {', '.join(flags)}.")


def page() -> str:
    lines = [_OPENING, "", "| Job | Commands |", "|---|---|"]
    lines += [f"| {job} | {', '.join(f'[`{name}`](#{name})' for name in names)} |" for job, names in JOBS.items()]
    first_shown: dict[str, str] = {}
    with spelling_options(as_flag):
        for command in _COMMANDS:
            lines += _entry(command, first_shown)
    return "".join(f"{line}\n" for line in lines)


if __name__ == "__main__":
    PAGE.write_text(page())
