"""Where `VOC` and `Example` were, until their users import them from `paperlib.data.voc`."""

from paperlib.data.voc import VOC as VOC
from paperlib.data.voc import Example as Example
