"""Pictures that a run saves as files."""

from typing import Any

from data_prep.io import atomic
from data_prep.io.process_state import without_python_warnings


def new_figure(width: float, height: float) -> Any:
    from matplotlib.figure import Figure

    return Figure(figsize=(width, height), dpi=110, layout="constrained")


def save_figure(figure: Any, path: str) -> None:
    # A label in a script that the font lacks is drawn as boxes. The table beside the figure has it whole.
    with atomic.new_file(path) as file, without_python_warnings():
        figure.savefig(file, format="png")
