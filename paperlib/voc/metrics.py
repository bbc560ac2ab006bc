"""PASCAL VOC's three scores, in percent. Classes that never occur are left out of a mean."""

from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import ArrayLike
from torchvision.ops import box_iou

from paperlib.errors import DataError
from paperlib.voc.example import CLASSES, UNLABELLED, Example

Detections = dict[str, np.ndarray]  # one image's "boxes", "labels" and "scores"


def _among(values: ArrayLike, allowed: Sequence[int], name: str) -> np.ndarray:
    array = np.asarray(values)
    if len(others := array[~np.isin(array, allowed)]):
        raise DataError(f"{name} holds {others[0]}, which is not one of {list(allowed)}.")
    return array.astype(np.int64)


def _best_first(scores: ArrayLike) -> np.ndarray:
    """The order of the scores, from the highest down."""
    array = np.asarray(scores, float)
    if np.isnan(array).any():
        raise DataError("Some scores are NaN, so they can't be ranked. Did the model diverge?")
    return np.argsort(-array, kind="stable")


def average_precision(hits: ArrayLike, positives: int, eleven_points: bool = False) -> float:
    """The area under one class's curve of precision and recall, from 0 to 1.

    Args:
        hits: 1 or True for each right answer, and 0 or False for a wrong one, most confident first.
        positives: how many right answers there are to find.
        eleven_points: sample the curve at eleven recalls, as VOC 2007 does.
    """
    hits = _among(hits, (0, 1), "hits") == 1
    if positives < max(1, hits.sum()):
        raise DataError(f"positives is {positives}. It must be 1 or more, and count every hit.")
    found = np.cumsum(hits)
    precision = found / np.arange(1, len(hits) + 1)
    best_from_here = np.maximum.accumulate(precision[::-1])[::-1]
    if not eleven_points:
        return float(best_from_here[hits].sum() / positives)
    reached = (best_from_here[10 * found >= tenths * positives] for tenths in range(11))
    return float(np.mean([values.max(initial=0) for values in reached]))


def _mean_percent(values: Sequence[float]) -> float:
    return 100 * float(np.mean(values)) if len(values) else 0.0


def classification_map(scores: ArrayLike, present: ArrayLike) -> float:
    """Both are (images, classes). `present` is 1, 0, or -1 where all such objects are difficult."""
    scores = np.asarray(scores)
    present = _among(present, (-1, 0, 1), "present")
    if scores.ndim != 2 or scores.shape != present.shape:
        raise DataError(
            f"scores is {scores.shape} and present {present.shape}. Both must be (images, classes)."
        )
    precisions = []
    for score, truth in zip(scores.T, present.T, strict=True):
        ranked = truth[_best_first(score)]
        if (hits := ranked[ranked >= 0] == 1).any():
            precisions.append(average_precision(hits, hits.sum()))
    return _mean_percent(precisions)


def detection_map(detections: Sequence[Detections], examples: Sequence[Example]) -> float:
    """By VOC 2007's eleven points.

    A detection takes the object that it overlaps most, if by at least 0.5. A second detection of
    an object is false. One of a difficult object is neither true nor false.
    """
    precisions = []
    for label in range(len(CLASSES)):
        answers = []
        positives = 0
        for found, example in zip(detections, examples, strict=True):
            objects = example.labels == label
            difficult = example.difficult[objects].astype(bool)
            ours = found["labels"] == label
            scores = found["scores"][ours]
            taken = set()
            positives += int((~difficult).sum())
            if not ours.any():
                continue
            boxes = found["boxes"][ours], example.boxes[objects]
            overlaps = box_iou(*(torch.as_tensor(box).float() for box in boxes)).numpy()
            for index in _best_first(scores):
                if overlaps[index].max(initial=0) < 0.5:
                    answers.append((scores[index], False))
                elif not difficult[nearest := overlaps[index].argmax()]:
                    answers.append((scores[index], nearest not in taken))
                    taken.add(nearest)
        if positives:
            hits = [hit for _, hit in sorted(answers, key=lambda pair: pair[0], reverse=True)]
            precisions.append(average_precision(hits, positives, eleven_points=True))
    return _mean_percent(precisions)


def confusion(predicted: ArrayLike, truth: ArrayLike) -> np.ndarray:
    """Pixel counts by (true, predicted) class, background included. Both hold class numbers."""
    classes = len(CLASSES) + 1
    truth = _among(truth, [*range(classes), UNLABELLED], "truth")
    labelled = truth != UNLABELLED
    predicted = _among(np.asarray(predicted)[labelled], range(classes), "predicted")
    pairs = classes * truth[labelled] + predicted
    return np.bincount(pairs, minlength=classes**2).reshape(classes, classes)


def mean_iou(counts: np.ndarray) -> float:
    """The classes' mean intersection over union, from `confusion`'s counts or a sum of them."""
    union = counts.sum(0) + counts.sum(1) - counts.diagonal()
    occurs = counts.sum(1) > 0
    return _mean_percent(counts.diagonal()[occurs] / union[occurs])
