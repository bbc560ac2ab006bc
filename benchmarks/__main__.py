import argparse

import torch

from paperlib.training.devices import find_devices

parser = argparse.ArgumentParser("python -m benchmarks", description="See docs/benchmarks.md.")
parser.add_argument(
    "part", nargs="?", choices=["steps", "scale", "gpu"], help="default: all but gpu"
)
parser.add_argument("--compile", action="store_true", help="with gpu: also time torch.compile")

if __name__ == "__main__":
    arguments = parser.parse_args()
    if arguments.part == "gpu":
        from benchmarks import gpu

        raise SystemExit(gpu.main(arguments.compile))
    if arguments.part != "scale":
        from benchmarks import steps

        device = find_devices("cuda" if torch.cuda.is_available() else "cpu")[0]
        steps.compare(torch.device(device))
    if arguments.part != "steps":
        from benchmarks import scale

        scale.measure()
