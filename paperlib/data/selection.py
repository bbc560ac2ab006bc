"""Which images of which data set a trial uses."""

from dataclasses import dataclass

# Their rows come in no order, and the recorded trials took them as they come.
PAPERS_DATA = ("mnist", "fashion-mnist", "cifar10", "cifar100")


@dataclass(frozen=True)
class Data:
    name: str
    train: int = 0  # the first so many training images; 0 is all that are not held out
    test: int = 0  # likewise
    validation: int = 0  # held out from the end of the training images
    balanced: bool = False  # draw `train` images at random, equally from each class
    lists: tuple[str, ...] = ()  # PASCAL VOC's training and test lists, such as "Main/train"
    tested: bool = True  # False keeps the test set out of a trial that only chooses a rate
    redrawn: bool = False  # each seed makes its own `balanced` or `stratified` draw
    stratified: bool = False  # hold `validation` out at random from each class instead
    checksum: str = ""  # of the whole data set and any pretrained weights; set on loading
    # These decide what is loaded. The checksum covers that, so they are no part of a trial's name.
    image_size: int = 0  # resize to this side while reading
    complete: bool = False  # refuse a partial or altered copy
    stand_in: bool = False  # use generated images in place of this data set, for tests
