"""3×3 convolutions without padding, by Winograd's F(4×4, 3×3) (Lavin and Gray, 2016).

A 6×6 input tile gives a 4×4 output tile with 36 products per pair of channels instead of 144.
Maps are laid out (height, width, batch, channels), so every step below is a matrix product on
a view, and one tile of the whole batch stays in the CPU's cache.
"""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor, nn

from paperlib.hfc.network import ConvBlock, ShiftNorm


def _evaluation(terms: int) -> Tensor:
    """Takes a polynomial's coefficients to its values at six points, the last at infinity."""
    rows = [[point**power for power in range(terms)] for point in (0, 1, -1, 2, -2)]
    return torch.tensor([*rows, [0] * (terms - 1) + [1]], dtype=torch.float64, device="cpu")


# Toom and Cook's transforms. The tiles that they apply to are spread out to 36 values.
_OF_INPUT = _evaluation(6).inverse().T.tolist()
_OF_KERNEL = _evaluation(3).tolist()
_OF_OUTPUT = _evaluation(4).tolist()


def _tiles(maps: Tensor, side: int) -> Iterator[Tensor]:
    """Square views of `maps`, four pixels apart. At an edge they are cut short."""
    for top in range(0, maps.shape[0] - side + 4, 4):
        for left in range(0, maps.shape[1] - side + 4, 4):
            yield maps[top : top + side, left : left + side]


def _spread(tile: Tensor, transform: Tensor) -> Tensor:
    """T · tile · Tᵀ as (36, batch, channels)."""
    rows, columns, batch, _ = tile.shape
    half = (transform[:, :rows] @ tile.flatten(1)).view(6, columns, -1)
    return torch.bmm(transform[:, :columns].expand(6, -1, -1), half).view(36, batch, -1)


def _collect(spread: Tensor, transform: Tensor, tile: Tensor, *, add: bool) -> None:
    """Write Tᵀ · spread · T into `tile`, or add it."""
    rows, columns, _, _ = tile.shape
    half = torch.bmm(transform.T[:columns].expand(6, -1, -1), spread.view(6, 6, -1))
    tile.view(rows, -1).addmm_(transform.T[:rows], half.flatten(1), beta=int(add))


class _Winograd(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, maps: Tensor, kernels: Tensor) -> Tensor:
        height, width, batch, _ = maps.shape
        outputs = maps.new_empty(height - 2, width - 2, batch, kernels.shape[2])
        of_input = maps.new_tensor(_OF_INPUT)
        of_output = maps.new_tensor(_OF_OUTPUT)
        for tile, output in zip(_tiles(maps, 6), _tiles(outputs, 4), strict=True):
            _collect(_spread(tile, of_input) @ kernels, of_output, output, add=False)
        ctx.save_for_backward(maps, kernels)
        return outputs

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, Tensor]:
        maps, kernels = ctx.saved_tensors
        of_input = maps.new_tensor(_OF_INPUT)
        of_output = maps.new_tensor(_OF_OUTPUT)
        for_maps = torch.zeros_like(maps)
        for_kernels = torch.zeros_like(kernels)
        tiles = _tiles(gradient.contiguous(), 4), _tiles(maps, 6), _tiles(for_maps, 6)
        for for_output, tile, for_tile in zip(*tiles, strict=True):
            arriving = _spread(for_output, of_output)
            for_kernels.baddbmm_(_spread(tile, of_input).mT, arriving)
            _collect(arriving @ kernels.mT, of_input, for_tile, add=True)
        return for_maps, for_kernels


def winograd_conv(maps: Tensor, weight: Tensor) -> Tensor:
    """(H, W, B, in) and nn.Conv2d's weight (out, in, 3, 3) -> (H - 2, W - 2, B, out)."""
    outputs, inputs, _, _ = weight.shape
    transform = weight.new_tensor(_OF_KERNEL)
    kernels = torch.kron(transform, transform) @ weight.permute(2, 3, 1, 0).reshape(9, -1)
    return _Winograd.apply(maps.contiguous(), kernels.view(-1, inputs, outputs))


class _WinogradConv(nn.Conv2d):
    """The same convolution. Its outputs are (B, C, H, W) too, but lie in memory as (H, W, B, C)."""

    def forward(self, maps: Tensor) -> Tensor:
        if torch.is_autocast_enabled("cpu") or not maps.is_cpu:
            return super().forward(maps)
        return winograd_conv(maps.permute(2, 3, 0, 1), self.weight).permute(2, 3, 0, 1)


class _NormOfRows(ShiftNorm):
    """The same BatchNorm. It reads those outputs as rows of channels, and so need not copy them."""

    def forward(self, maps: Tensor) -> Tensor:
        rows = maps.permute(2, 3, 0, 1)
        if not rows.is_contiguous():
            return super().forward(maps)
        return super().forward(rows.flatten(0, 2)).view_as(rows).permute(2, 3, 0, 1)


def use_winograd(model: nn.Module) -> None:
    """Make the model's ConvBlocks use Winograd's convolution, in place, where it can pay."""
    blocks = [module for module in model.modules() if isinstance(module, ConvBlock)]
    # The transforms pay off only with enough channels, and are too small for many threads.
    if not blocks or getattr(blocks[0].norm, "num_features", 0) < 16 or torch.get_num_threads() > 4:
        return
    for block in blocks[1:]:
        conv = block.conv
        if type(conv) is nn.Conv2d and type(block.norm) is ShiftNorm and conv.weight.is_cpu:
            geometry = (conv.kernel_size, conv.stride, conv.padding, conv.dilation, conv.groups)
            if geometry == ((3, 3), (1, 1), (0, 0), (1, 1), 1) and conv.bias is None:
                conv.__class__ = _WinogradConv
                block.norm.__class__ = _NormOfRows
