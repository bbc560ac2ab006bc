"""PASCAL VOC's networks, losses and metrics. `paperlib.data.voc` reads its files."""
