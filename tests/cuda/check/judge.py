"""Decides a case from its runs. Each rule judges one figure, in any case that returns it."""

import enum
import math

MiB = 2**20
# While the card has room, a pool grows a quarter past its demand rather than move pages.
PEAK_RATIO, PEAK_EXTRA = 1.25, 64 * MiB
# Once it is full there is no such allowance: a batch may be smaller only by this share, or by one.
BATCH_SHORTFALL = 0.02
# For weights that cannot be compared bit for bit.
DISTANCE_TOLERANCE = 0.02


class Verdict(enum.Enum):
    OK = "ok"
    SKIPPED = "skipped"  # This machine lacks what it needs.
    FAILED = "FAILED"
    UNDECIDED = "UNDECIDED"  # PyTorch's own runs gave nothing sound to compare with.
    NO_TIME = "NO TIME"


def same_weights(own, stock):
    if own in stock:
        return None
    if len(set(stock)) > 1:
        return Verdict.UNDECIDED, "PyTorch's own allocators end with different weights"
    return Verdict.FAILED, "the weights differ from PyTorch's"


def trained_as_far(own, stock):
    if not 0 < own < math.inf:
        return Verdict.FAILED, f"nothing was trained: the weights moved by {own}"
    if not any(math.isclose(own, each, rel_tol=DISTANCE_TOLERANCE) for each in stock):
        return Verdict.FAILED, f"the weights moved by {own:.4g}, and PyTorch's by {stock[0]:.4g}"
    return None


def as_lean(own, stock):
    if own > (bound := int(min(stock) * PEAK_RATIO) + PEAK_EXTRA):
        return Verdict.FAILED, f"a peak of {own // MiB} MiB is above the bound of {bound // MiB}"
    return None


def as_large(own, stock):
    best = max(stock)
    if own < best - max(1, best * BATCH_SHORTFALL):
        return Verdict.FAILED, f"the largest batch is {own}, and PyTorch's best is {best}"
    return (Verdict.UNDECIDED, f"PyTorch fits a batch of only {best}") if best < 4 else None


RULES = {
    "weights": same_weights,
    "distance": trained_as_far,
    "peak reserved": as_lean,
    "peak pinned": as_lean,
    "largest batch": as_large,
}


def judge(runs):
    """Returns a verdict and its reasons. The first of `runs` is on trial, against the rest."""
    (_, own), *rivals = runs.items()
    if own.skipped:
        return Verdict.SKIPPED, own.skipped
    findings = [(Verdict.FAILED, own.error)] if own.error else []
    findings += [(Verdict.UNDECIDED, f"on {name} {run.error}") for name, run in rivals if run.error]
    if late := [name for name, run in runs.items() if run.out_of_time]:
        findings.append((Verdict.NO_TIME, f"it did not finish on {', '.join(late)}"))
    for figure, rule in RULES.items():
        stock = [run.figures[figure] for _, run in rivals if figure in run.figures]
        if stock and figure in own.figures and (finding := rule(own.figures[figure], stock)):
            findings.append(finding)
    worst = min((verdict for verdict, _ in findings), key=list(Verdict).index, default=Verdict.OK)
    return worst, "; ".join(reason for _, reason in findings)
