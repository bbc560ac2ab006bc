"""What a path says: which split a file belongs to, and which data set."""

import re

# In order of precedence, so that CIFAR's test_batch is a test file.
SPLIT_WORDS = {
    "test": ("test", "testing", "t10k"),
    "validation": ("val", "valid", "validation"),
    "train": ("train", "training", "batch"),
}
_SPLIT = "|".join(word for spellings in SPLIT_WORDS.values() for word in spellings)
_SUFFIXES = r"(?i)(\.(gz|xz|bz2|zip|tar|tgz|csv|tsv|txt|npz|npy|pkl|parquet|bin))+(?=/|$)"
# What tells the shards of a split apart. Any other number may name a data set, as in cifar10.
_SHARD_NUMBER = (
    rf"(?<![a-z])({_SPLIT}|part|shard|chunk)[-_. ]?\d+"  # train-1, part2
    r"|(/|[-_](?:images|labels|data|x|y)[-_]?)\d+$"  # shapes/1, train_images_2
)


def words(name: str) -> set[str]:
    """The words of a name, in lower case: "trainImages-2" gives "train" and "images"."""
    spaced = re.sub("([a-z])([A-Z])", r"\1 \2", name)
    return set(re.findall(r"t10k|[a-z]+", spaced.lower()))


def plain(name: str) -> str:
    """A name in lower case and without punctuation, for comparing it with others."""
    return re.sub("[-_ ]", "", name.lower())


def stem(path: str) -> str:
    """A path without the suffixes of data formats, archives and compression."""
    return re.sub(_SUFFIXES, "", path)


def split_of(path: str) -> str | None:
    """The split that a path names: "train", "validation" or "test". Its innermost part decides."""
    for part in reversed(path.split("/")):
        found = words(part)
        for split, spellings in SPLIT_WORDS.items():
            if found.intersection(spellings):
                return split
    return None


def _without_shard(path: str) -> str:
    """The part of a path that all shards of one split share."""
    path = re.sub(r"\d+-of-\d+[^/]*", "", path)  # Hugging Face's numbering
    if split_folder := re.match(rf"(.*/)?({_SPLIT})/", path):
        return split_folder[0]
    return re.sub(_SHARD_NUMBER, r"\1\2", path)


def are_shards(first: str, second: str) -> bool:
    """Whether two files make up one split: train-1 and train-2, or train/a and train/b."""
    first = stem(first).lower()
    second = stem(second).lower()
    return first != second and _without_shard(first) == _without_shard(second)
