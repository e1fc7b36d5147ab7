"""Loss curves as a small SVG."""

from pathlib import Path

import matplotlib
from matplotlib.figure import Figure

_STYLES = [{"marker": "o", "markersize": 7, "fillstyle": "none"}, {"marker": "x"}, {"marker": "."}]
_STEPS_A_POINT = 20


def draw(path: Path, curves: dict[str, list[dict]]) -> None:
    figure = Figure(figsize=(7, 3.6), layout="constrained")
    axes = figure.add_subplot(xlabel="step", ylabel="loss (nats a token)", title="Validation (marks) and training loss")
    for (name, records), style in zip(curves.items(), _STYLES, strict=False):
        taken = {each["step"]: each["validation_loss"] for each in records if "validation_loss" in each}
        (marks,) = axes.plot(list(taken), list(taken.values()), label=name, linestyle="none", **style)
        groups = [records[at : at + _STEPS_A_POINT] for at in range(0, len(records), _STEPS_A_POINT)]
        means = [[sum(each[key] for each in group) / len(group) for group in groups] for key in ("step", "loss")]
        axes.plot(*means, color=marks.get_color(), linewidth=0.8)
    axes.legend()
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "loss"}):
        figure.savefig(path, metadata={"Date": None})
