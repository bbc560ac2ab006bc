"""Cases worked out on paper, then scikit-learn and a transcription of VOC's matching rule."""

from dataclasses import replace

import numpy as np
import pytest
from sklearn import metrics

from paperlib.data.voc import Example
from paperlib.errors import DataError
from paperlib.voc import metrics as voc_metrics

A, B, C, NOWHERE = [0, 0, 10, 10], [20, 0, 30, 10], [40, 0, 50, 10], [70, 70, 80, 80]


def image(boxes, difficult=(), labels=None):
    labels = np.zeros(len(boxes), int) if labels is None else labels
    hard = np.isin(np.arange(len(boxes)), difficult)
    return Example(b"", np.array(boxes, np.float32).reshape(-1, 4), labels, hard)


def ranked(*boxes):
    scores = np.linspace(1, 0.5, len(boxes))
    return {"boxes": np.array(boxes, float), "labels": np.zeros(len(boxes), int), "scores": scores}


@pytest.mark.parametrize(
    ("detections", "truth", "expected"),
    [
        (ranked(A, B), image([A, B]), 1),
        (ranked(A), image([A, B]), 6 / 11),
        (ranked(A, A, B), image([A, B]), (6 + 5 * 2 / 3) / 11),  # a duplicate
        (ranked(NOWHERE, A, B), image([A, B]), 2 / 3),
        (ranked(C, C, A), image([A, C], difficult=[1]), 1),  # finding one costs nothing
        (ranked(A), image([A, C], difficult=[1]), 1),  # and neither does missing it
        (ranked([0, 0, 10, 5]), image([A]), 1),  # an overlap of exactly a half
        (ranked([0, 0, 10, 4]), image([A]), 0),
        (ranked(), image([A]), 0),
    ],
)
def test_detection_on_paper(detections, truth, expected):
    assert voc_metrics.detection_map([detections], [truth]) == pytest.approx(100 * expected)


def test_classification_skips_images_whose_objects_are_all_difficult():
    scores, present = np.array([[4.0], [3], [2], [1]]), np.array([[-1], [1], [0], [1]])
    assert voc_metrics.classification_map(scores, present) == pytest.approx(100 * (1 + 2 / 3) / 2)


def test_segmentation_ignores_label_255():
    truth, predicted = np.array([0, 0, 1, 1, 255, 255]), np.array([0, 1, 1, 1, 0, 7])
    counts = voc_metrics.confusion(predicted, truth)
    assert voc_metrics.mean_iou(counts) == pytest.approx(100 * (1 / 2 + 2 / 3) / 2)


@pytest.mark.parametrize("kind", [list, np.array, np.float32, np.bool_])
def test_hits_are_zeros_and_ones_of_any_type(kind):
    assert voc_metrics.average_precision(kind([0, 1, 0, 1]), 4) == pytest.approx(1 / 4)


def test_difficult_marks_may_be_numbers():
    truth = replace(image([A, C]), difficult=np.array([0, 1]))
    assert voc_metrics.detection_map([ranked(A)], [truth]) == pytest.approx(100)


@pytest.mark.parametrize(
    ("metric", "arguments", "message"),
    [
        ("average_precision", ([0.9, 0.1], 1), "hits holds 0.9"),
        ("average_precision", ([1, 1], 1), "count every hit"),
        ("average_precision", ([0, 0], 0), "1 or more"),
        ("classification_map", ([[np.nan], [1]], [[1], [0]]), "NaN"),
        ("classification_map", ([[1], [0]], [[0.9], [0.1]]), "present holds 0.9"),
        ("classification_map", ([[2], [1]], [[0], [1], [1]]), "Both must be"),
        ("detection_map", ([ranked(A) | {"scores": np.array([np.nan])}], [image([A])]), "NaN"),
        ("confusion", ([0, 21], [0, 1]), "predicted holds 21"),
        ("confusion", ([0, 1], [0, 38]), "truth holds 38"),
    ],
)
def test_what_has_no_score_is_refused(metric, arguments, message):
    with pytest.raises(DataError, match=message):
        getattr(voc_metrics, metric)(*arguments)


def interpolated_curve(hits, scores, positives):
    precision, recall, _ = metrics.precision_recall_curve(hits, scores)
    return np.maximum.accumulate(precision[:-1]), recall[:-1] * sum(hits) / positives


def test_classification_and_segmentation_against_scikit_learn():
    random = np.random.default_rng(0)
    present = (random.random((200, 20)) < 0.2).astype(int)
    scores, expected = present + random.normal(size=present.shape), []
    for hits, score in zip(present.T, scores.T, strict=True):
        precision, recall = interpolated_curve(hits, score, hits.sum())
        expected.append(-np.diff([*recall, 0]) @ precision)
    assert voc_metrics.classification_map(scores, present) == pytest.approx(100 * np.mean(expected))

    truth = random.choice([*range(21), 255], 5000)
    predicted = np.where(random.random(5000) < 0.5, truth % 255, random.integers(21, size=5000))
    expected = metrics.jaccard_score(truth[truth < 255], predicted[truth < 255], average="macro")
    found = voc_metrics.mean_iou(voc_metrics.confusion(predicted, truth))
    assert found == pytest.approx(100 * expected)


def overlap(first, second):
    shared = (np.minimum(first[2:], second[2:]) - np.maximum(first[:2], second[:2])).clip(0).prod()
    return shared / (sum((box[2:] - box[:2]).prod() for box in (first, second)) - shared)


def test_detection_against_one_ranking_over_all_images():
    random, examples, detections = np.random.default_rng(0), [], []
    for _ in range(30):
        corners = random.uniform(0, 60, (5, 2))
        examples.append(image(np.hstack([corners, corners + 30]), [0], random.integers(3, size=5)))
        picks = random.integers(5, size=9)
        boxes = examples[-1].boxes[picks] + random.normal(0, 4, (9, 4))
        detections.append(
            {"boxes": boxes, "labels": examples[-1].labels[picks], "scores": random.random(9)}
        )
    everything = sorted(
        (-score, index, label, box)
        for index, found in enumerate(detections)
        for box, label, score in zip(*found.values(), strict=True)
    )
    expected = []
    for label in range(3):
        taken, hits = set(), []
        for _, index, _, box in (entry for entry in everything if entry[2] == label):
            truth = examples[index]
            overlaps = [overlap(box, other) for other in truth.boxes] * (truth.labels == label)
            match = (index, overlaps.argmax()) if overlaps.max() >= 0.5 else None
            if match is None or not truth.difficult[match[1]]:
                hits.append(match is not None and match not in taken)
                taken.add(match)
        positives = sum(((truth.labels == label) & ~truth.difficult).sum() for truth in examples)
        precision, recall = interpolated_curve(hits, -np.arange(len(hits)), positives)
        expected += [precision[recall >= tenth / 10 - 1e-9].max(initial=0) for tenth in range(11)]
    assert voc_metrics.detection_map(detections, examples) == pytest.approx(100 * np.mean(expected))
