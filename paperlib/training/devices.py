"""Choosing a device, which opens no CUDA context, and setting it up for speed."""

import platform
import re
import warnings
from contextlib import ExitStack

import torch
from torch import Tensor, nn

from paperlib.errors import SettingsError
from paperlib.hfc.winograd import use_winograd
from paperlib.training.heap import reusing_memory

LARGE_WIDTH = 0.5  # a narrower network gains nothing from bfloat16 on a CPU
# Not MPS, where BatchNorm's gradients are wrong for channels-last input (pytorch#175189).
CHANNELS_LAST_ON = ("cpu", "cuda")
GRAPHS_ON = ("cuda",)
_never_left = ExitStack()


def _lacks_kernels(gpu: str) -> str:
    """Why this build of torch can't run on `gpu`, if it can't."""
    built = re.findall(r"(sm|compute)_(\d+)(\d)", " ".join(torch.cuda.get_arch_list()))
    card = torch.cuda.get_device_capability(gpu)
    # Machine code runs within one major version. PTX ("compute") runs on any later card.
    older = [(kind, int(major)) for kind, major, minor in built if (int(major), int(minor)) <= card]
    if not built or any(kind == "compute" or major == card[0] for kind, major in older):
        return ""
    return (
        f"torch {torch.__version__} has no kernels for {gpu}, a {torch.cuda.get_device_name(gpu)} "
        f"of compute capability {card[0]}.{card[1]}. Install a build that has, or use device cpu."
    )


def why_no_gpu() -> str:
    if not torch.backends.cuda.is_built():
        return f"torch {torch.__version__} is built without CUDA"
    if torch.cuda.device_count() and not torch.cuda.is_available():
        return f"the GPU's driver is too old for CUDA {torch.version.cuda}, or is not working"
    return f"torch {torch.__version__} finds no GPU that it can use"


def find_devices(device: str | torch.device) -> list[str]:
    """The devices that `device` stands for here. "auto" is every GPU, else MPS, else the CPU."""
    wanted = re.sub(r"^(cpu|mps):0$", r"\1", str(device))
    if wanted == "cpu":
        return ["cpu"]
    count = torch.cuda.device_count() if torch.cuda.is_available() else 0
    faults = {f"cuda:{index}": _lacks_kernels(f"cuda:{index}") for index in range(count)}
    present = {"cpu": ["cpu"]}
    if torch.backends.mps.is_available():
        present["mps"] = ["mps"]
    if gpus := [gpu for gpu, fault in faults.items() if not fault]:
        present |= {"cuda": gpus} | {gpu: [gpu] for gpu in gpus}
    if wanted != "auto" and wanted not in present:
        raise SettingsError(
            faults.get("cuda:0" if wanted == "cuda" else wanted)
            or f"device={wanted!r} is not available: "
            f"{why_no_gpu() if 'cuda' in wanted and not gpus else 'torch finds no such device'} "
            f"on this machine. Allowed here: auto, {', '.join(present)}."
        )
    for fault in filter(None, faults.values() if wanted in ("auto", "cuda") else ()):
        warnings.warn(f"A GPU is left unused: {fault}", stacklevel=1)
    return present.get(wanted) or present.get("cuda") or present.get("mps") or ["cpu"]


def still_works(device: torch.device) -> bool:
    """After most CUDA errors, every later call in the process fails too."""
    try:
        return torch.ones(1, device=device).item() == 1
    except RuntimeError:
        return False


def has_graphs(device: torch.device) -> bool:
    return device.type in GRAPHS_ON


def has_bfloat16(device: torch.device) -> bool:
    if device.type == "cuda":  # torch.cuda.is_bf16_supported would ask the current GPU
        return torch.cuda.get_device_capability(device) >= (8, 0)
    return device.type == "cpu" and torch.cpu.get_capabilities().get("avx512_bf16", False)


def choose_precision(wanted: str, device: torch.device) -> str:
    fastest = "bfloat16" if has_bfloat16(device) else "float32"
    return fastest if wanted == "auto" else wanted


def hardware_name(device: torch.device) -> str:
    if device.type == "cuda":
        return torch.cuda.get_device_name(device)
    return torch.cpu.get_capabilities().get("cpu_name") or platform.machine()


def tune_process() -> None:
    """Settings for a process that does nothing but train."""
    torch.set_flush_denormal(True)  # dead units' momentum decays into denormals, which are slow
    _never_left.enter_context(reusing_memory())


def _stride_by_slicing(conv: nn.Conv2d) -> None:
    """oneDNN corrupts memory in a narrow, strided, channels-last 1×1 convolution (oneDNN#6035)."""
    (down, across), conv.stride = conv.stride, (1, 1)
    conv.register_forward_pre_hook(lambda _, inputs: inputs[0][..., ::down, ::across])


def tune_model(model: nn.Module, device: torch.device) -> nn.Module:
    """Move `model` to `device` in its fastest form there."""
    layout = torch.channels_last if device.type in CHANNELS_LAST_ON else torch.preserve_format
    model.to(device, memory_format=layout)  # type: ignore[call-overload]
    use_winograd(model)
    for conv in model.modules() if device.type == "cpu" else ():
        if isinstance(conv, nn.Conv2d) and conv.kernel_size == (1, 1) and max(conv.stride) > 1:
            _stride_by_slicing(conv)
    return model


def laid_out(inputs: Tensor, tuned: bool) -> Tensor:
    """A batch in torch's usual memory layout, or in that of a model from `tune_model`."""
    last = tuned and inputs.device.type in CHANNELS_LAST_ON
    # `contiguous` would leave the strides of one channel as they are.
    return inputs.clone(memory_format=torch.channels_last if last else torch.contiguous_format)
