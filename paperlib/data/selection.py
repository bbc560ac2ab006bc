"""Which images of which data set a trial uses."""

from dataclasses import dataclass

# Their rows come in no order, and the recorded trials took them as they come.
PAPERS_DATA = ("mnist", "fashion-mnist", "cifar10", "cifar100")


@dataclass(frozen=True)
class Data:
    """Which images of which data set a trial trains on and is scored on.

    Args:
        name: a name or path that `load_dataset` takes.
        train: use the first so many training images. 0 is all that are not held out.
        test: use the first so many test images. 0 is all.
        validation: hold out so many from the end of the training images, but at most a fifth.
        balanced: draw the `train` images at random, equally from each class.
        lists: PASCAL VOC's training and test lists, such as ("Main/train", "Main/val").
        tested: False keeps the test set out of a trial that only chooses a rate.
        redrawn: each seed makes its own `balanced` or `stratified` draw.
        stratified: hold the `validation` images out at random from each class instead.
        checksum: of the whole data set and any pretrained weights. It is set on loading.
        image_size: stretch the images to a square with this side while reading. 0 leaves them.
        complete: refuse a partial or altered copy of a published data set.
        stand_in: use generated images in place of this data set, for tests.
    """

    name: str
    train: int = 0
    test: int = 0
    validation: int = 0
    balanced: bool = False
    lists: tuple[str, ...] = ()
    tested: bool = True
    redrawn: bool = False
    stratified: bool = False
    checksum: str = ""
    # These decide what is loaded. The checksum covers that, so they are no part of a trial's name.
    image_size: int = 0
    complete: bool = False
    stand_in: bool = False
