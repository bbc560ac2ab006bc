"""What a step of each of the study's networks usually costs, before any has been timed."""

from paperlib.runs.spec import Spec

# One core's seconds in bfloat16 for an epoch of 60,000 images at width 1, without branches and with
# them. cifar_cnn's are scaled from half width.
_EPOCH_SECONDS = {
    "mlp3": (7, 49),
    "mlp5": (13, 97),
    "cnn": (16, 155),
    "hfc": (415, 415),
    "cifar_cnn": (580, 770),
    "resnet18_block": (145, 1380),
}


def has_usual_cost(spec: Spec) -> bool:
    return spec.network in _EPOCH_SECONDS


def usual_step_seconds(spec: Spec) -> float:
    variant = spec.options.get("variant", "")
    size = max(spec.options.get("width", 1) ** 2, 0.05) * (2 if "Maxout" in variant else 1)
    return _EPOCH_SECONDS[spec.network]["SB" in variant] * size * spec.recipe.batch / 60_000
