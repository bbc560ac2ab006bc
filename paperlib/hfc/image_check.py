"""Refusing images of the wrong type, shape or range."""

import torch
from torch import Tensor

_SLACK = 0.25  # resampling and light noise overshoot a little
_FOR_OTHER_SHAPES = {
    "HFCNet": "build it for them, as in HFCNet(channels=3, size=32)",
    "augment_digits": "use an augmentation that is not made for MNIST",
}


def check_batch(images: Tensor, shape: tuple[int, ...], taker: str, *, may_wait: bool) -> None:
    """Raise unless `images` are floats in [0, 1], each of `shape`, as the function `taker` needs.

    Unless the caller `may_wait` for the device, an accelerator asserts the range with no host sync.
    """
    if not isinstance(images, Tensor):
        raise TypeError(f"{taker} takes a tensor, not {type(images).__name__}. Use torch.tensor.")
    if images.shape[1:] != shape:
        raise ValueError(
            f"{taker} takes images of shape (B, {', '.join(map(str, shape))}), not "
            f"{tuple(images.shape)}. Reshape them, or {_FOR_OTHER_SHAPES[taker]}."
        )
    needed = f"{taker} takes float images in [0, 1]"
    fix = "For pixels from 0 to 255, pass images / 255, and don't standardize them."
    if not images.is_floating_point():
        raise ValueError(f"{needed}, not {images.dtype}. {fix}")
    compiling = torch.compiler.is_compiling()
    if images.is_meta or (not compiling and torch._C._are_functorch_transforms_active()):
        return  # no values to read
    in_range = ((images >= -_SLACK) & (images <= 1 + _SLACK)).all()
    in_graph = compiling or (images.is_cuda and torch.cuda.is_current_stream_capturing())
    if (images.is_cpu or may_wait) and not in_graph:
        if not in_range:
            raise ValueError(f"{needed}, not from {images.min():.3g} to {images.max():.3g}. {fix}")
    elif not images.is_mps:  # older versions of torch have no such kernel there
        torch._assert_async(in_range, f"{needed}. {fix}")
