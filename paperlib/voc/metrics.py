"""PASCAL VOC's three scores, in percent. Classes that never occur are left out of a mean."""

from collections import Counter, defaultdict
from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import ArrayLike
from torchvision.ops import box_iou

from paperlib.data.voc import CLASSES, UNLABELLED, Example
from paperlib.errors import DataError

Detections = dict[str, np.ndarray]  # one image's "boxes", "labels" and "scores"


def _among(values: ArrayLike, allowed: Sequence[int], name: str) -> np.ndarray:
    """The values as integers. Any that is not `allowed` is an error."""
    array = np.asarray(values)
    others = array[~np.isin(array, allowed)]
    if len(others):
        raise DataError(f"{name} holds {others[0]}, which is not one of {list(allowed)}.")
    return array.astype(np.int64)


def _best_first(scores: ArrayLike) -> np.ndarray:
    """The order of the scores, from the highest down."""
    array = np.asarray(scores, float)
    if np.isnan(array).any():
        raise DataError("Some scores are NaN, so they can't be ranked. Did the model diverge?")
    return np.argsort(-array, kind="stable")


def average_precision(hits: ArrayLike, positives: int, eleven_points: bool = False) -> float:
    """The area under one class's curve of precision and recall.

    Args:
        hits: 1 or True for each right answer, and 0 or False for a wrong one, most confident first.
        positives: how many right answers there are to find.
        eleven_points: sample the curve at eleven recalls, as VOC 2007 does.

    Returns:
        The average precision, from 0 to 1.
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
    """The mean over classes of the average precision of ranking images by their scores.

    Args:
        scores: (images, classes). Higher means that the class is more likely in the image.
        present: (images, classes). 1 if the class is in the image, 0 if not, and -1 to leave the
            image out, as VOC does where all such objects are difficult.

    Returns:
        The mAP, in percent.
    """
    scores = np.asarray(scores)
    present = _among(present, (-1, 0, 1), "present")
    if scores.ndim != 2 or scores.shape != present.shape:
        raise DataError(
            f"scores is {scores.shape} and present {present.shape}. Both must be (images, classes)."
        )
    precisions = []
    for score, truth in zip(scores.T, present.T, strict=True):
        ranked = truth[_best_first(score)]
        hits = ranked[ranked >= 0]
        if hits.any():
            precisions.append(average_precision(hits, hits.sum()))
    return _mean_percent(precisions)


def detection_map(detections: Sequence[Detections], examples: Sequence[Example]) -> float:
    """The mAP of each image's detections, in percent, by VOC 2007's eleven points.

    A detection takes the object of its class that it overlaps most, if by at least 0.5. A second
    detection of an object is false. One of a difficult object is neither true nor false.
    """
    answers = defaultdict(list)  # for each class, its detections' scores and whether they are true
    positives: Counter[int] = Counter()
    for found, example in zip(detections, examples, strict=True):
        positives.update(example.labels[example.difficult == 0])
        boxes = torch.tensor(found["boxes"]).float().reshape(-1, 4)
        all_overlaps = box_iou(boxes, torch.tensor(example.boxes)).numpy()
        taken = set()
        for index in _best_first(found["scores"]):
            label = int(found["labels"][index])
            score = found["scores"][index]
            overlaps = np.where(example.labels == label, all_overlaps[index], 0)
            if overlaps.max(initial=0) < 0.5:
                answers[label].append((score, False))
                continue
            nearest = overlaps.argmax()
            if not example.difficult[nearest]:
                answers[label].append((score, nearest not in taken))
                taken.add(nearest)
    precisions = []
    for label in sorted(positives):
        ranked = sorted(answers[label], key=lambda answer: -answer[0])
        hits = [hit for _, hit in ranked]
        precisions.append(average_precision(hits, positives[label], eleven_points=True))
    return _mean_percent(precisions)


def confusion(predicted: ArrayLike, truth: ArrayLike) -> np.ndarray:
    """Count pixels by their true and predicted class.

    Args:
        predicted: each pixel's class number, from 0 (background) to 20.
        truth: likewise, in the same shape. Pixels at 255 are left out.

    Returns:
        Counts (21, 21), with a row for each true class.
    """
    classes = len(CLASSES) + 1
    truth = _among(truth, [*range(classes), UNLABELLED], "truth")
    labelled = truth != UNLABELLED
    predicted = _among(np.asarray(predicted)[labelled], range(classes), "predicted")
    pairs = classes * truth[labelled] + predicted
    return np.bincount(pairs, minlength=classes**2).reshape(classes, classes)


def mean_iou(counts: np.ndarray) -> float:
    """The mean over classes of the intersection over union.

    Args:
        counts: what `confusion` returns, or a sum of that over images.

    Returns:
        The mIoU, in percent.
    """
    union = counts.sum(0) + counts.sum(1) - counts.diagonal()
    occurs = counts.sum(1) > 0
    return _mean_percent(counts.diagonal()[occurs] / union[occurs])
