"""HFCNet and augment_digits refuse images of the wrong type, shape or range."""

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from paperlib import HFCNet, augment_digits, load_dataset

NETWORK = HFCNet(width=0.05)
TAKERS = {
    "training": lambda images: NETWORK.train()(images),
    "evaluation": lambda images: NETWORK.eval()(images),
    "augmentation": augment_digits,
}


@pytest.fixture(scope="module")
def digits():
    return load_dataset("mnist").test_images[:4] / 255


@pytest.mark.parametrize("taker", TAKERS)
@pytest.mark.parametrize(
    "spoil",
    [lambda x: 255 * x, lambda x: (x - 0.1307) / 0.3081, lambda x: 2 * x - 1, lambda x: x / x],
    ids=["0 to 255", "standardized", "-1 to 1", "nan"],
)
def test_the_wrong_range_is_refused_with_the_fix(taker, spoil, digits):
    assert TAKERS[taker](1.2 * digits - 0.1).isfinite().all(), "a little overshoot is allowed"
    with pytest.raises(ValueError, match=r"in \[0, 1\], not from .*images / 255"):
        TAKERS[taker](spoil(digits))


@pytest.mark.parametrize("taker", TAKERS)
@pytest.mark.parametrize("shape", [(2, 3, 32, 32), (2, 28, 28), (1, 28, 28), (2, 28, 28, 1)])
def test_a_wrong_shape_is_blamed_on_the_shape(taker, shape):
    with pytest.raises(ValueError, match=r"shape \(B, 1, 28, 28\), not") as caught:
        TAKERS[taker](torch.rand(shape))
    assert str(shape) in str(caught.value) and "255" not in str(caught.value)


@pytest.mark.parametrize("taker", TAKERS)
def test_an_array_is_told_to_be_a_tensor(taker, digits):
    with pytest.raises(TypeError, match="takes a tensor, not ndarray"):
        TAKERS[taker](digits.numpy())


class NoHostReads(TorchDispatchMode):
    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        assert op is not torch.ops.aten._local_scalar_dense.default, "a host sync"
        return op(*args, **kwargs or {})


class Accelerated(torch.Tensor):
    is_cpu = False


@pytest.mark.parametrize("taker", ["training", "augmentation"])
def test_off_the_cpu_a_training_step_checks_on_the_device(taker, digits):
    images = digits.as_subclass(Accelerated)
    with NoHostReads():
        TAKERS[taker](images)
        with pytest.raises(RuntimeError, match="images / 255") as caught:
            TAKERS[taker](255 * images)
    assert len(str(caught.value)) < 255, "CUDA's assertion takes no longer message"


def test_the_check_allows_export_and_vmap(digits):
    expected = NETWORK.eval()(digits)
    exported = torch.export.export(NETWORK, (digits,)).module()
    torch.testing.assert_close(exported(digits), expected)
    torch.testing.assert_close(torch.vmap(NETWORK)(digits[:, None])[:, 0], expected)
    with pytest.raises(RuntimeError, match="images / 255"):
        exported(255 * digits)
