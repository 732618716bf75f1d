"""Stores the principal directions of a classifier's training vectors, which tell familiar texts from others."""

import os
from dataclasses import dataclass

import numpy as np

from bert_tf.weights.tensor_files import read_tensors, write_tensors
from data_prep.io import files

FAMILIARITY = "familiarity.safetensors"


def unit_vectors(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True).clip(1e-12)


def similarity(vectors: np.ndarray, directions: np.ndarray) -> np.ndarray:
    """[..., size] -> [...]: the share of each vector's squared length that lies along the `directions`."""
    # BLAS would start threads, which then spin on the cores that the model's runtime needs.
    return np.square(np.einsum("...s,ds->...d", unit_vectors(vectors.astype(np.float32)), directions)).sum(axis=-1)


@dataclass(frozen=True, eq=False)
class Familiarity:
    """`directions` is [count, size]. They are orthogonal, and are shorter where the training vectors vary little."""

    directions: np.ndarray
    threshold: float

    def is_familiar(self, vectors: np.ndarray) -> np.ndarray:
        return similarity(vectors, self.directions) > self.threshold


def write_familiarity(folder: str, familiarity: Familiarity | None) -> None:
    if familiarity:
        tensors = {"directions": familiarity.directions, "threshold": np.array([familiarity.threshold], np.float32)}
        write_tensors(os.path.join(folder, FAMILIARITY), tensors)


def read_familiarity(folder: str) -> Familiarity | None:
    if not files.is_file(path := os.path.join(folder, FAMILIARITY)):
        return None
    tensors = read_tensors(path)
    return Familiarity(np.array(tensors["directions"]), float(tensors["threshold"][0]))
