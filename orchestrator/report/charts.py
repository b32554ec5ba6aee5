"""The report's pictures. Each function returns the address of an SVG image that holds itself."""

import base64
import io
import textwrap
from collections.abc import Callable, Sequence
from functools import wraps
from itertools import cycle, groupby
from typing import Any

BLUE, ORANGE, GREEN, GREY = "#1f5fa8", "#d9730d", "#2e8b6b", "#80868b"
MOST_FEATURES = 20

_STYLE: Any = {
    "svg.fonttype": "none",
    "svg.hashsalt": "hepaflow",
    "text.parse_math": False,
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
    "legend.fontsize": 8,
}


def _chart(draw: Callable[..., None]) -> Callable[..., str]:
    @wraps(draw)
    def address(*data: Any) -> str:
        import matplotlib  # It takes a second, which a report with no model is spared.
        from matplotlib.figure import Figure

        with matplotlib.rc_context(_STYLE):
            figure = Figure((3.7, 3.3), layout="tight")
            draw(figure.add_subplot(), *data)
            figure.savefig(
                image := io.BytesIO(), format="svg", metadata=dict.fromkeys(("Date", "Creator", "Type", "Format"))
            )
        return f"data:image/svg+xml;base64,{base64.b64encode(image.getvalue()).decode()}"

    return address


def _square(axes: Any, across: str, up: str) -> None:
    axes.plot([0, 1], [0, 1], ":", color=GREY, linewidth=0.8)
    axes.set(xlabel=across, ylabel=up, xlim=(-0.02, 1.02), ylim=(-0.02, 1.02))


@_chart
def roc(axes: Any, curves: dict[str, Any]) -> None:
    for (name, found), colour in zip(curves.items(), (BLUE, ORANGE, GREEN, GREY), strict=False):
        if found and "roc" in found:
            label = f"{name} ({found['auc']['value']:.3f})"
            axes.plot(*found["roc"], color=colour, linewidth=2 if colour == BLUE else 1, label=label)
    _square(axes, "1 − specificity", "Sensitivity")
    axes.legend(loc="lower right")


def _with_bars(
    axes: Any, places: Sequence[float], estimates: Sequence[Any], upright: bool = True, **style: Any
) -> None:
    values = [each["value"] for each in estimates]
    bars = [
        [max(sign * (each[end] - each["value"]), 0) for each in estimates] for end, sign in (("low", -1), ("high", 1))
    ]
    points = (places, values) if upright else (values, places)
    axes.errorbar(*points, **{"yerr" if upright else "xerr": bars}, markersize=4, elinewidth=0.8, **style)


@_chart
def calibration(axes: Any, bins: list[Any]) -> None:
    _with_bars(axes, [each["predicted"] for each in bins], bins, fmt="o-", color=BLUE)
    _square(axes, "Predicted probability", "Share that is positive")


@_chart
def search(axes: Any, trials: dict[str, list[float]]) -> None:
    points = sorted(zip(trials["share_of_largest_penalty"], trials["log_loss"], strict=True))
    axes.plot(*zip(*points, strict=True), "o-", color=BLUE, markersize=3, linewidth=1)
    axes.axvline(min(points, key=lambda point: point[1])[0], color=ORANGE, linewidth=1, label="chosen")
    axes.set(xscale="log", xlabel="λ, as a share of its largest useful value", ylabel="Cross-validated log-loss")
    axes.locator_params("x", subs=(1, 2, 5))
    axes.xaxis.set_major_formatter("{x:g}")
    axes.xaxis.set_minor_formatter("")
    axes.legend()


@_chart
def weights(axes: Any, model: dict[str, Any], stability: list[float]) -> None:
    order = sorted(range(len(model["weights"])), key=lambda n: abs(model["weights"][n]))[-MOST_FEATURES:]
    values = [model["weights"][n] for n in order]
    axes.figure.set_size_inches(7.4, 0.8 + 0.19 * len(order))
    names = [textwrap.shorten(" ".join(model["features"][n]).replace("_", " "), 70) for n in order]
    axes.barh(range(len(order)), values, color=[ORANGE if value > 0 else BLUE for value in values], tick_label=names)
    for place, n in enumerate(order):
        axes.text(1.01, place, f"{stability[n]:.0%}", va="center", transform=axes.get_yaxis_transform())
    axes.set(xlabel="Log-odds for one standard deviation", ylim=(-0.7, len(order) - 0.3))


@_chart
def training(axes: Any, curve: list[dict[str, float]], what: str) -> None:
    for fold, own in groupby(curve, lambda each: each.get("fold")):
        axes.plot(
            *zip(*((each["epoch"], each["loss"]) for each in own), strict=True),
            linewidth=1,
            label=fold and f"fold {fold}",
        )
    axes.set(xlabel="Epoch", ylabel=what)
    axes.locator_params("x", nbins=6, integer=True)
    if "fold" in curve[0]:
        axes.legend()


@_chart
def froc(axes: Any, found: dict[str, list[float]]) -> None:
    axes.plot(rates := found["false_per_slice"], found["sensitivity"], "o-", color=BLUE, markersize=4)
    axes.set(xscale="log", xlabel="False detections in a slice", ylabel="Ducts found", ylim=(0, 1.02))
    axes.set_xticks(rates, [f"{rate:g}" for rate in rates])
    axes.minorticks_off()


@_chart
def ratios(axes: Any, anchors: dict[str, Any]) -> None:
    axes.stairs(anchors["ratio_histogram"]["counts"], anchors["ratio_histogram"]["edges"], fill=True, color=BLUE)
    axes.vlines(
        anchors["ratios"], 0, 1, transform=axes.get_xaxis_transform(), color=ORANGE, linewidth=1, label="anchors"
    )
    axes.set(xscale="log", xlabel="A box's height over its width", ylabel="Boxes")
    axes.set_xticks([0.25, 0.5, 1, 2, 4], ["¼", "½", "1", "2", "4"])
    axes.minorticks_off()
    axes.legend()


@_chart
def comparison(axes: Any, rows: list[dict[str, Any]]) -> None:
    axes.figure.set_size_inches(7.4, 0.8 + 0.17 * len(rows))
    estimates = [{"value": row["auc"], "low": row["auc_low"], "high": row["auc_high"]} for row in rows]
    _with_bars(axes, range(len(rows)), estimates, upright=False, fmt="o", color=BLUE)
    names = (f"{r['selector']} + {r['classifier']}" if r["comparison"] == "selectors" else r["variant"] for r in rows)
    axes.set_yticks(range(len(rows)), list(names))
    axes.axvline(rows[0]["auc"], color=ORANGE, linewidth=1)
    axes.set(xlabel="AUC, five folds by patient", ylim=(len(rows) - 0.3, -0.7))


@_chart
def history(axes: Any, judged: list[Any]) -> None:
    axes.figure.set_size_inches(7.4, 2.6)
    for kind, colour in zip(dict.fromkeys(each[0] for each in judged), cycle((BLUE, ORANGE, GREEN, GREY))):
        for serves, face in (True, colour), (False, "white"):
            if own := [each for each in judged if each[0] == kind and each[2] is serves]:
                label = f"{kind}, {'promoted' if serves else 'not promoted'}"
                _with_bars(axes, [x[1] for x in own], [x[3] for x in own], fmt="o", color=colour, mfc=face, label=label)
    axes.set(xlabel="Version", ylabel="Validation AUC")
    axes.locator_params("x", integer=True, min_n_ticks=1)
    axes.legend(loc="upper left", bbox_to_anchor=(1, 1))
