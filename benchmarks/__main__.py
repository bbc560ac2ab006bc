import argparse

import torch

parser = argparse.ArgumentParser("python -m benchmarks", description="See docs/benchmarks.md.")
parser.add_argument(
    "part", nargs="?", choices=["steps", "scale", "quick", "gpu"], help="default: steps and scale"
)
parser.add_argument("--compile", action="store_true", help="with gpu: also time torch.compile")

if __name__ == "__main__":
    arguments = parser.parse_args()
    if arguments.part in (None, "steps"):
        from benchmarks import steps

        steps.compare(torch.device("cuda:0" if torch.cuda.is_available() else "cpu"))
    if arguments.part in (None, "scale"):
        from benchmarks import scale

        scale.measure()
    if arguments.part == "quick":
        from benchmarks import quick

        quick.measure()
    if arguments.part == "gpu":
        from benchmarks import gpu

        raise SystemExit(gpu.main(arguments.compile))
