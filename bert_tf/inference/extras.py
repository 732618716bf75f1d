"""Checks for the packages of an optional extra, and says how to install them."""

import importlib.util

from data_prep.io.console import InputError


def install_command(extra: str) -> str:
    """Returns the pip command that adds an extra to this install, whether it is the light one or the full one."""
    project = "." if has_packages("tensorflow") else "./light"
    return f'pip install "{project}[{extra}]"'


def has_packages(*packages: str) -> bool:
    return all(map(importlib.util.find_spec, packages))


def require_packages(purpose: str, extra: str, *packages: str) -> None:
    if not has_packages(*packages):
        raise InputError(f"{purpose} needs more packages. In the bert-tf checkout, run: {install_command(extra)}")
