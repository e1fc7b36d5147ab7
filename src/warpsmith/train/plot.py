"""The picture of a run's losses."""

import io
from collections.abc import Mapping, Sequence

from matplotlib.figure import Figure


def loss_plot(title: str, training: Sequence[float], validation: Mapping[int, float]) -> bytes:
    """A PNG of each step's loss, and of the validation loss at the steps where it was taken."""
    figure = Figure(figsize=(7, 4), dpi=110)
    figure.subplots_adjust(left=0.09, right=0.97, top=0.92, bottom=0.13)
    axes = figure.add_subplot(title=title, xlabel="step", ylabel="loss (nats)")
    axes.plot(range(1, len(training) + 1), training, linewidth=0.8, label="training batch")
    axes.plot(list(validation), list(validation.values()), marker="o", markersize=3, label="validation")
    axes.grid(alpha=0.3)
    axes.legend(loc="upper right")
    image = io.BytesIO()
    figure.savefig(image, format="png")
    return image.getvalue()
