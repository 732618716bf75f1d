"""Sliding windows over a text that is longer than the model's input."""

import numpy as np


def window_starts(tokens: int, room: int, stride: int) -> range:
    """The starts of windows of `room` tokens, up to the first that reaches the end. An empty text has one window."""
    step = min(stride, room)
    return range(0, max(tokens - room, 0) + step, step)


def best_windows(tokens: int, room: int, starts: range) -> np.ndarray:
    """[tokens]: the window that gives each token the most context on its shorter side. Longer windows win ties."""
    best_scores = np.full(tokens, -1)
    windows = np.zeros(tokens, np.int32)
    for index, start in enumerate(starts):
        size = min(room, tokens - start)
        before = np.arange(size)
        score = 100 * np.minimum(before, size - 1 - before) + size
        better = start + np.flatnonzero(score > best_scores[start : start + size])
        best_scores[better] = score[better - start]
        windows[better] = index
    return windows
