import itertools
from collections import Counter, defaultdict

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from paperlib import search_ensembles
from paperlib.hfc.ensembles import sample_best


def brute_force(predictions, labels):
    found, models = defaultdict(list), range(len(predictions))
    for size in models:
        for subset in itertools.combinations(models, size + 1):
            right = 0
            for votes, label in zip(predictions[list(subset)].T, labels, strict=True):
                tally = Counter(votes.tolist())
                right += tally.pop(label, 0) > max(tally.values(), default=0)
            found[right].append(subset)
    return found


@st.composite
def elections(draw):
    models, images = draw(st.integers(1, 7)), draw(st.integers(0, 12))
    classes = st.integers(0, draw(st.integers(0, 3)))
    shapes = ((models, images), images)
    return [draw(arrays(int, shape, elements=classes, fill=st.nothing())) for shape in shapes]


@settings(max_examples=120, derandomize=True, deadline=None, database=None)
@given(elections(), st.integers(0, 8))
def test_equals_brute_force(election, min_correct):
    expected = {n: sorted(found) for n, found in brute_force(*election).items() if n >= min_correct}
    found = search_ensembles(*election, min_correct, members=True)
    assert found.counts == {right: len(subsets) for right, subsets in expected.items()}
    assert {right: sorted(subsets) for right, subsets in found.members.items()} == expected


def noisy_models(models, images, error):
    random = np.random.default_rng(0)
    labels = random.integers(10, size=images)
    wrong = random.random((models, images)) < error * random.random(images)
    return np.where(wrong, (labels + random.integers(1, 4, wrong.shape)) % 10, labels), labels


@pytest.mark.parametrize("min_correct", [0, 540])
def test_hundreds_of_disputed_images_and_tables_of_several_words(min_correct):
    predictions, labels = noisy_models(15, 600, 0.6)
    chosen = (np.arange(1, 2**15)[:, None] >> np.arange(15) & 1).astype(np.float32)
    own, *rivals = (chosen @ (predictions == (labels + step) % 10) for step in range(4))
    scores = (own > np.maximum.reduce(rivals)).sum(1)
    expected = Counter(scores[scores >= min_correct].tolist())
    assert expected and search_ensembles(predictions, labels, min_correct).counts == expected


def test_a_tie_is_wrong_one_model_is_itself_and_tensors_are_accepted():
    assert search_ensembles([[1], [2]], [1]).counts == {1: 1, 0: 2}
    assert search_ensembles(torch.tensor([[1, 2, 3]]), torch.tensor([1, 2, 0])).counts == {2: 1}
    assert search_ensembles([[4, 5]] * 3, [4, 0]).counts == {1: 7}


def test_the_best_subsets_are_drawn_evenly_from_all_that_tie():
    predictions, labels = noisy_models(6, 12, 0.8)
    scores = brute_force(predictions, labels)
    best, drawn = scores[max(scores)], Counter(sample_best(predictions, labels, draws=1000))
    assert 1 < len(best) < 63 and set(drawn) == set(best)
    assert max(drawn.values()) < 2.5 * min(drawn.values())


@pytest.mark.parametrize(
    ("predictions", "options", "message"),
    [
        (np.zeros((33, 2), int), {}, "limit is 32"),
        (np.zeros((21, 2), int), {"members": True}, "raise min_correct"),
        (np.zeros((2, 2, 10), int), {}, "argmax"),
        (np.zeros((2, 2)), {}, "integers"),
    ],
)
def test_refusals_say_what_to_do(predictions, options, message):
    with pytest.raises(ValueError, match=message):
        search_ensembles(predictions, [0, 0], **options)
