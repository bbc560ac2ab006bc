"""The inner loop of the ensemble search.

A subset is a number with a bit for each model. Its low bits are its inner part, and the rest its
outer part. For one outer part, every inner part is a bit position, so one machine word scores 64
subsets. Each image gives a bitset of the subsets that get it wrong, and the bitsets are added in
binary counters, one plane per bit.
"""

from contextlib import suppress

import numpy as np
from numba import njit
from numba.cpython.unsafe.numbers import trailing_zeros


@njit(inline="always")
def _count_bits(word: np.uint64) -> int:
    count = 0
    while word:  # the compiler turns this into one instruction
        word &= word - np.uint64(1)
        count += 1
    return count


@njit(nogil=True)
def scan(
    outers: np.ndarray,
    duels: np.ndarray,
    first_duel: np.ndarray,
    losers: np.ndarray,
    unused: np.uint64,
    budget: int,
    room: int,
) -> tuple[np.ndarray, ...]:
    """Count, for these outer parts, the subsets with at most `budget` errors.

    A duel is an image's true class against one rival. Its row in `duels` holds the outer models
    that vote for each, the lowest and highest inner margin, and its first row in `losers`, whose
    successive rows mark the inner parts with a margin below lowest + 1, lowest + 2, and so on.
    `unused` marks the bits of a word that stand for no inner part.

    Returns:
        Those subsets, counted by their errors; the same, counted by their outer part; and the
        first `room` of them, as rows of (errors, subset).
    """
    by_errors = np.zeros(len(first_duel), np.int64)
    by_outer = np.zeros(len(outers), np.int64)
    listed = np.empty((room, 2), np.int64)
    found = 0

    words = losers.shape[1]
    rows = np.empty(len(duels), np.int64)  # of `losers`, for the duels that are still open
    carry = np.zeros(words, np.uint64)  # the subsets that get the current image wrong
    over = np.empty(words, np.uint64)  # those that are over the budget
    planes = np.empty((32, words), np.uint64)  # the bits of their counters
    for position, outer in enumerate(outers):
        # Sort the images: wrong for certain, right for certain, or open until the inner part votes.
        certain = open_images = open_rows = 0
        for image in range(len(first_duel) - 1):
            start = open_rows
            for duel in range(first_duel[image], first_duel[image + 1]):
                for_truth = _count_bits(np.uint64(outer & duels[duel, 0]))
                for_rival = _count_bits(np.uint64(outer & duels[duel, 1]))
                needed = 1 + for_rival - for_truth  # the inner margin that wins this duel
                if needed > duels[duel, 3]:  # above the highest
                    certain += 1
                    open_rows = start
                    break
                if needed > duels[duel, 2]:  # above the lowest
                    rows[open_rows] = duels[duel, 4] + needed - duels[duel, 2] - 1
                    open_rows += 1
            if open_rows > start:
                rows[open_rows - 1] = ~rows[open_rows - 1]  # marks the image's last row
                open_images += 1
        if certain > budget:
            continue

        # Counters start so that they overflow exactly when a subset goes over the budget.
        allowed = min(budget - certain, open_images)
        depth = 0
        while allowed >> depth:
            depth += 1
        offset = (1 << depth) - 1 - allowed
        for bit in range(depth):
            planes[bit] = ~np.uint64(0) if offset >> bit & 1 else np.uint64(0)
        over[:] = unused
        if outer == 0:
            over[0] |= np.uint64(1)  # the empty subset is no ensemble

        # Add each open image to the counters of the subsets that lose any of its duels.
        for entry in range(open_rows):
            wrong = losers[max(rows[entry], ~rows[entry])]
            for word in range(words):
                carry[word] |= wrong[word]
            if rows[entry] >= 0:
                continue
            for bit in range(depth):
                plane = planes[bit]
                for word in range(words):
                    plane[word], carry[word] = plane[word] ^ carry[word], plane[word] & carry[word]
            for word in range(words):
                over[word] |= carry[word]
                carry[word] = 0

        # Read the counters. Each turn takes the first subset left, and all with the same count.
        for word in range(words):
            left = ~over[word]
            while left:
                first = left & (~left + np.uint64(1))
                same = left
                errors = certain - offset
                for bit in range(depth):
                    is_set = (planes[bit, word] & first) != 0
                    same &= planes[bit, word] ^ (np.uint64(is_set) - np.uint64(1))
                    errors += int(is_set) << bit
                left ^= same
                by_errors[errors] += _count_bits(same)
                by_outer[position] += _count_bits(same)
                while same and found < room:
                    inner = 64 * word + np.int64(trailing_zeros(same))  # type: ignore[call-arg]
                    listed[found, 0] = errors
                    listed[found, 1] = outer + inner
                    same &= same - np.uint64(1)
                    found += 1
    return by_errors, by_outer, listed


with suppress(RuntimeError):  # with no folder to write to, it is compiled in each process
    scan.enable_caching()
