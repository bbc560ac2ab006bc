"""A row for every quantitative claim of both papers, with the evidence and a verdict."""

from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from paperlib.analysis import anatomy, audit, verdicts
from paperlib.analysis.compare import at_best_rate, relative_reduction
from paperlib.analysis.readings import neuron_counts, variance_shift_ratios
from paperlib.analysis.stats import Estimate, estimate, paired
from paperlib.experiments import frames, printed
from paperlib.experiments.sb_mnist import SHARED_RATE
from paperlib.models import sb_deep
from paperlib.models.hfc import HFCNet

Row = dict[str, Any]
Evidence = Mapping[str, pd.DataFrame]  # by profile, largest first
Measure = Callable[[pd.DataFrame], Estimate]
COLUMNS = [
    "where",
    "claim",
    "printed",
    "authors' data",
    "ours",
    "n",
    "scale",
    "judged on",
    "verdict",
]


def _count(
    where: str, claim: str, stated: float, found: float, digits: int = 0, ours: bool = False
) -> Row:
    return {
        "where": where,
        "claim": claim,
        "printed": f"{stated:,.{digits}f}",
        "ours" if ours else "authors' data": f"{found:,.{digits}f}",
        "judged on": "our network" if ours else "authors' data",
        "verdict": verdicts.of_count(stated, found, digits),
    }


def _not_run(where: str, claim: str, stated: str) -> Row:
    return {"where": where, "claim": claim, "printed": stated, "verdict": verdicts.NOT_RUN}


def _trained(
    where: str,
    claim: str,
    evidence: Evidence,
    measure: Measure,
    stated: float | None,
    sign: float = 0,
) -> Row:
    """A value or, given the `sign` that the paper claims, a difference; at the largest scale."""
    style = "+.2f" if sign else ".2f"
    shown = ("above 0" if sign > 0 else "below 0") if stated is None else f"{stated:{style}}"
    for profile, trials in evidence.items():
        if len(trials) and (ours := measure(trials)).n:
            if sign or stated is None:
                verdict = verdicts.of_difference(sign, stated, ours, profile == "paper")
            else:
                verdict = verdicts.of_value(stated, ours, profile == "paper")
            found = {"ours": f"{ours:{style}}", "n": ours.n, "scale": trials.scale.iloc[0]}
            return (
                _not_run(where, claim, shown)
                | found
                | {"judged on": "our trials", "verdict": verdict}
            )
    return _not_run(where, claim, shown)


def _value(
    where: str, claim: str, evidence: Evidence, column: str, variant: str, stated: float
) -> Row:
    return _trained(
        where, claim, evidence, lambda t: estimate(t[t.variant == variant][column]), stated
    )


def _gap(
    where: str,
    claim: str,
    evidence: Evidence,
    column: str,
    first: str,
    second: str,
    stated: float | None,
    sign: float = 0,
) -> Row:
    measure = partial(paired, column=column, first=first, second=second)
    return _trained(
        where, f"{claim}: {first} − {second}", evidence, measure, stated, sign or stated or 0
    )


def _select(evidence: Evidence, **labels: object) -> Evidence:
    return {
        profile: t[(t[list(labels)] == list(labels.values())).all(axis=1)]
        for profile, t in evidence.items()
    }


def _with(evidence: Evidence, column: str, read: Callable[[Any], float]) -> Evidence:
    return {profile: t.assign(**{column: t.record.map(read)}) for profile, t in evidence.items()}


def _best_rates(evidence: Evidence) -> Evidence:
    return {profile: at_best_rate(trials) for profile, trials in evidence.items() if len(trials)}


def _hfc_design() -> Iterator[Row]:
    counts, branches = anatomy.hfc_parameters(HFCNet()), anatomy.hfc_branches(HFCNet())
    for kind, stated in printed.PARAMETERS.items():
        yield _count("HFC Table 1", f"parameters: {kind}", stated, counts[kind], ours=True)
    learned = anatomy.hfc_parameters(HFCNet("ones"))["branch weights"]
    yield _count("HFC Table 1", "parameters: learned branch weights", 3, learned, ours=True)
    for fact, values in printed.BRANCHES.items():
        for number, (stated, branch) in enumerate(zip(values, branches, strict=True), 1):
            yield _count(
                "HFC section 2", f"branch {number}: {fact}", stated, branch[fact], ours=True
            )
    yield _not_run(
        "HFC abstract", "fewer parameters and epochs than another paper's network", "75%"
    )


def _hfc_results() -> Iterator[Row]:
    scores, trials, where = audit.recorded("scores"), frames.recorded("table2"), "HFC Table 2"
    for merge, stated in printed.ACCURACY.items():
        for name, digits in (("min", 2), ("max", 2), ("sd", 5)):
            yield _count(
                where,
                f"{merge}: {name} accuracy",
                stated[name],
                scores[merge]["logged"][name],
                digits,
            )
        row = _value(where, f"{merge}: mean accuracy", trials, "best", merge, stated["mean"])
        yield row | {
            "printed": f"{stated['mean']:.4f}",
            "authors' data": f"{scores[merge]['logged']['mean']:.4f}",
        }
    for rival in ("equal", "ones"):
        size = printed.ACCURACY["random"]["mean"] - printed.ACCURACY[rival]["mean"]
        found = scores["random"]["logged"]["mean"] - scores[rival]["logged"]["mean"]
        row = _gap(where, "accuracy", trials, "best", "random", rival, size)
        yield row | {"printed": f"{size:+.4f}", "authors' data": f"{found:+.4f}"}
    yield _count(
        "HFC section 4.1", "trials at 99.78%, counted per image", 4, scores["counted_at_99.78"]
    )
    curves = audit.recorded("curves")
    for number, measure, rival in (
        (3, "accuracy", "ones"),
        (4, "loss", "equal"),
        (4, "loss", "ones"),
    ):
        wins = curves[measure]["epochs_random_beats"][rival]
        yield _count(
            f"HFC Figure {number}",
            f"epochs where random has better mean {measure} than {rival}",
            300,
            wins,
        )
    for merge, found in audit.recorded("ensembles").items():
        for right, count in printed.ENSEMBLES[merge].items():
            yield _count(
                "HFC Table 3",
                f"{merge}: ensembles at {right / 100}%",
                count,
                found["counts"].get(str(right), 0),
            )
    for claim, count in audit.digit_counts(audit.recorded("digits")).items():
        yield _count("HFC section 4.3", f"digits: {claim}", printed.DIGITS[claim], count)
    for name, epoch in printed.PEAK_EPOCH.items():
        yield _count(
            "HFC section 4.4",
            f"peak epoch: {name}",
            epoch,
            scores["peak"][name],
            2 * (name == "mean"),
        )
    nearest = min(scores["peaks_at_99.78"], key=lambda epoch: abs(epoch - 56))
    yield _count("HFC section 4.4", "a peak epoch of a trial at 99.78%", 56, nearest)
    yield _not_run("HFC Tables 4 and 5", "other papers' accuracies and epochs", "as cited")


def _sb_table(
    where: str, label: str, evidence: Evidence, stated: Mapping[str, float], column: str = "error"
) -> Iterator[Row]:
    best = _best_rates(evidence)
    for variant, value in stated.items():
        yield _value(where, f"{label}: {variant}", best, column, variant, value)
        if variant != "baseline":
            yield _gap(where, label, best, column, variant, "baseline", value - stated["baseline"])


def _sb_mnist() -> Iterator[Row]:
    table1, where = frames.recorded("sb_table1"), "SB Table 1"
    for (dataset, network), stated in printed.SB_TABLE1.items():
        cell, label = (
            _select(table1, dataset=dataset, network=network),
            f"{dataset} {network} error",
        )
        yield from _sb_table(where, label, cell, stated)
        yield _gap(
            where,
            label,
            _best_rates(cell),
            "error",
            "SB+BN",
            "DO+BN",
            stated["SB+BN"] - stated["DO+BN"],
        )
    shared = _select(table1, dataset="mnist", network="mlp3", rate=SHARED_RATE, reported=True)
    stated = printed.SB_TABLE1["mnist", "mlp3"]
    for variant in list(stated)[1:]:
        size = stated[variant] - stated["baseline"]
        yield _gap(
            where, "mnist mlp3 error at the shared rate", shared, "error", variant, "baseline", size
        )
    best = _best_rates(_select(table1, dataset="mnist", network="mlp3"))
    for variant, size in printed.MAXOUT_CHANGE.items():
        yield _gap("SB section 4.1", "error", best, "error", f"{variant}+Maxout", variant, size)

    vsr = _with(shared, "vsr", lambda record: variance_shift_ratios(record).mean())
    for variant, value in printed.VSR.items():
        yield _value("SB Figure 2", f"mean VSR: {variant}", vsr, "vsr", variant, value)
    yield _gap(
        "SB Figure 2", "mean VSR", vsr, "vsr", "SB", "DO", printed.VSR["SB"] - printed.VSR["DO"]
    )
    idle = _with(
        shared,
        "count",
        lambda record: sum(neuron_counts(record)[kind] for kind in ("dead", "near-dead")),
    )
    for first, second in (("DO", "baseline"), ("SB", "DO")):
        yield _gap(
            "SB Figure 3", "dead and near-dead neurons", idle, "count", first, second, None, -1
        )
    active = _with(shared, "count", lambda record: neuron_counts(record)["active per image"])
    for first, second, sign in (("DO", "baseline", -1), ("SB", "baseline", 1), ("SB+DO", "SB", -1)):
        yield _gap(
            "SB Figure 3", "active neurons per image", active, "count", first, second, None, sign
        )

    def last_layer_excess(trials: pd.DataFrame) -> Estimate:
        final = [
            record["history"]["branch_similarity"][-1]
            for record in trials[trials.variant == "SB"].record
        ]
        return estimate(layers[-1] - np.mean(layers[:-1]) for layers in final)

    figure4 = frames.recorded("sb_fig4_branch_similarity")
    for units, gain in printed.GAIN_BY_UNITS.items():
        sized = _select(figure4, units=units)
        yield _gap(
            "SB Figure 4", f"accuracy at {units} units", sized, "final", "SB", "baseline", gain
        )
        yield _trained(
            "SB Figure 4",
            f"similarity at {units} units: fc5 − the others",
            sized,
            last_layer_excess,
            None,
            1,
        )


def _sb_cifar_and_voc() -> Iterator[Row]:
    yield from _sb_table(
        "SB Table 2", "cifar10 error", frames.recorded("sb_table2"), printed.SB_TABLE2
    )
    table3 = frames.recorded("sb_table3")
    yield from _sb_table("SB Table 3", "1% of cifar10, error", table3, printed.SB_TABLE3)
    for variant, size in printed.RELATIVE_REDUCTION.items():
        measure = partial(relative_reduction, variant=variant)
        yield _trained(
            "SB Table 3",
            f"relative error reduction: {variant}",
            _best_rates(table3),
            measure,
            size,
            1,
        )
    losses = _with(
        frames.recorded("sb_fig5_branch_count"),
        "loss",
        lambda record: record["history"]["train_loss"][-1],
    )
    yield _gap("SB Figure 5", "final training loss by branches", losses, "loss", "8", "2", None, -1)
    for network, stated in printed.SB_TABLE4.items():
        yield from _sb_table(
            "SB Table 4",
            f"{network} error",
            _select(frames.recorded("sb_table4"), network=network),
            stated,
        )
    counted = {
        name: anatomy.multiply_adds(sb_deep.resnet(100, name), True) for name in printed.OPERATIONS
    }
    for name, count in counted.items():
        yield _count(
            "SB section 3.3",
            f"billions of operations: {name}",
            printed.OPERATIONS[name] / 1e9,
            count / 1e9,
            2,
            True,
        )
    overhead = 100 * (counted["SB"] / counted["baseline"] - 1)
    yield _count(
        "SB section 3.3", "percent more operations", printed.OVERHEAD_PERCENT, overhead, 2, True
    )
    for number, metric, stated in (
        (5, "validation mAP", printed.SB_TABLE5),
        (6, "mAP", printed.SB_TABLE6),
        (7, "mIoU", printed.SB_TABLE7),
    ):
        # The smaller VOC profiles are not pretrained, so they are no evidence even of a direction.
        evidence = {
            name: t for name, t in frames.recorded(f"sb_table{number}").items() if name == "paper"
        }
        yield from _sb_table(f"SB Table {number}", metric, evidence, stated, "final")
    for variant, value in printed.SB_TABLE5_TEST.items():
        yield _not_run("SB Table 5", f"test mAP (private labels): {variant}", f"{value:.2f}")


def ledger() -> pd.DataFrame:
    rows = [*_hfc_design(), *_hfc_results(), *_sb_mnist(), *_sb_cifar_and_voc()]
    return pd.DataFrame([dict.fromkeys(COLUMNS, "") | row for row in rows])


def tally(claims: pd.DataFrame) -> pd.DataFrame:
    """How many claims have each verdict, by paper and kind of evidence."""
    paper = claims["where"].str.split().str[0].rename("paper")
    counts = pd.crosstab([paper, claims["judged on"].replace("", "no evidence")], claims.verdict)
    return counts.reindex(columns=verdicts.VERDICTS, fill_value=0)
