"""A 784-100-10 perceptron in plain NumPy. It knows nothing of Tensorhold."""

import numpy as np
from dataset import CLASSES, PIXELS, Bytes
from numpy.typing import NDArray

HIDDEN = 100

Floats = NDArray[np.float32]
Weights = dict[str, Floats]


def initial_weights() -> Weights:
    rng = np.random.default_rng(0)
    return {
        "w1": rng.normal(0, (2 / PIXELS) ** 0.5, (PIXELS, HIDDEN)).astype(np.float32),
        "b1": np.zeros(HIDDEN, np.float32),
        "w2": rng.normal(0, (2 / HIDDEN) ** 0.5, (HIDDEN, CLASSES)).astype(np.float32),
        "b2": np.zeros(CLASSES, np.float32),
    }


def accuracy(weights: Weights, images: Bytes, labels: Bytes) -> float:
    _, _, logits = _forward(weights, images)
    return float(np.mean(logits.argmax(axis=1) == labels))


def gradients(weights: Weights, images: Bytes, labels: Bytes) -> Weights:
    """Of the batch's mean cross-entropy."""
    inputs, hidden, logits = _forward(weights, images)
    d_logits = np.exp(logits - logits.max(axis=1, keepdims=True))
    d_logits /= d_logits.sum(axis=1, keepdims=True)
    d_logits[np.arange(len(labels)), labels] -= 1
    d_logits /= len(labels)
    d_hidden = (d_logits @ weights["w2"].T) * (hidden > 0)
    return {
        "w1": inputs.T @ d_hidden,
        "b1": d_hidden.sum(axis=0),
        "w2": hidden.T @ d_logits,
        "b2": d_logits.sum(axis=0),
    }


def _forward(weights: Weights, images: Bytes) -> tuple[Floats, Floats, Floats]:
    inputs = images.astype(np.float32) / np.float32(255)
    hidden = np.maximum(inputs @ weights["w1"] + weights["b1"], 0)
    return inputs, hidden, hidden @ weights["w2"] + weights["b2"]
