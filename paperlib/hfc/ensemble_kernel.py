"""The inner loop of the ensemble search.

A subset is a number with a bit for each model. Its low bits are its inner part, and the rest its
outer part. For one outer part, every inner part is a bit position, so one machine word scores 64
subsets. Each image gives a bitset of the subsets that get it wrong, and the bitsets are added in
binary counters, one plane per bit.
"""

from contextlib import suppress

import numpy as np
from numba import njit
from numba.cpython.unsafe.numbers import leading_zeros, trailing_zeros


@njit(inline="always")
def _count_bits(word: int) -> int:
    left = np.uint64(word)  # a signed subtraction could overflow
    count = 0
    while left:  # the compiler turns this into one instruction
        left &= left - np.uint64(1)
        count += 1
    return count


@njit(nogil=True)
def scan(
    outers: np.ndarray,
    duels: np.ndarray,
    first_duel: np.ndarray,
    losers: np.ndarray,
    unused: int,
    budget: int,
    room: int,
) -> tuple[np.ndarray, ...]:
    """Count, for these outer parts, the subsets with at most `budget` errors.

    A duel is an image's true class against one rival. An outer part gives the rival a lead in
    votes, and the duel is lost unless the inner part's margin for the truth is greater. A row of
    `duels` holds the models that vote for each side, the lowest and highest inner margin, and a
    `base`: `losers[base + lead]` marks the inner parts that lose. `unused` marks the bits of a word
    that stand for no inner part.

    Returns:
        Those subsets, counted by their errors; the same, counted by their outer part; and the
        first `room` of them, as rows of (errors, subset).
    """
    by_errors = np.zeros_like(first_duel)
    by_outer = np.zeros_like(outers)
    listed = np.empty((room, 2), np.int64)
    found = 0

    words = losers.shape[1]
    rows = np.empty(len(duels), np.int64)  # of `losers`, for the duels that are still open
    first_row = np.zeros_like(first_duel)  # where each open image's rows start
    carry = np.zeros(words, np.int64)  # the subsets that get the current image wrong
    over = np.empty_like(carry)  # those that are over the budget
    planes = np.empty((32, words), np.int64)  # the bits of their counters
    for position, outer in enumerate(outers):
        # Sort the images: wrong for certain, right for certain, or open until the inner part votes.
        certain = open_images = 0
        for image in range(len(first_duel) - 1):
            end = first_row[open_images]
            for duel in range(first_duel[image], first_duel[image + 1]):
                for_truth, for_rival, lowest, highest, base = duels[duel]
                lead = _count_bits(outer & for_rival) - _count_bits(outer & for_truth)
                if lead >= highest:
                    certain += 1
                    break
                if lead >= lowest:
                    rows[end] = base + lead
                    end += 1
            else:
                if end > first_row[open_images]:
                    open_images += 1
                    first_row[open_images] = end
        if certain > budget:
            continue

        # Counters start so that they overflow exactly when a subset goes over the budget.
        allowed = min(budget - certain, open_images)
        depth = 64 - leading_zeros(allowed)  # type: ignore[call-arg]
        offset = (1 << depth) - 1 - allowed
        for bit in range(depth):
            planes[bit] = -(offset >> bit & 1)  # -1 has every bit set
        over[:] = unused
        if outer == 0:
            over[0] |= 1  # the empty subset is no ensemble

        # Add each open image to the counters of the subsets that lose any of its duels.
        for image in range(open_images):
            for row in rows[first_row[image] : first_row[image + 1]]:
                for word in range(words):
                    carry[word] |= losers[row, word]
            for plane in planes[:depth]:
                for word in range(words):
                    plane[word] ^= carry[word]
                    carry[word] &= ~plane[word]
            for word in range(words):
                over[word] |= carry[word]
                carry[word] = 0

        # Read the counters. Each turn takes the first subset left, and all with the same count.
        for word in range(words):
            left = ~over[word]
            while left:
                first = trailing_zeros(left)  # type: ignore[call-arg]
                same = left
                errors = certain - offset
                for bit in range(depth):
                    digit = planes[bit, word] >> first & 1
                    same &= planes[bit, word] ^ (digit - 1)
                    errors += digit << bit
                left ^= same
                by_errors[errors] += _count_bits(same)
                by_outer[position] += _count_bits(same)
                while same and found < room:
                    first = trailing_zeros(same)  # type: ignore[call-arg]
                    listed[found, 0] = errors
                    listed[found, 1] = outer + 64 * word + first
                    same ^= 1 << first
                    found += 1
    return by_errors, by_outer, listed


with suppress(RuntimeError):  # with no folder to write to, it is compiled in each process
    scan.enable_caching()
