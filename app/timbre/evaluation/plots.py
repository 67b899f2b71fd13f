"""Renders DET curves and score histograms as inline SVG. The report's style sheet defines the classes."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import ndtri

from timbre.core.arrays import Floats
from timbre.evaluation.results import Evaluation

_LEFT_MARGIN, _TOP_MARGIN, _RIGHT_MARGIN, _BOTTOM_MARGIN = 56, 12, 16, 46
_WIDTH = 480
_DET_TICK_PERCENTAGES = (0.01, 0.1, 1, 2, 5, 10, 20, 40, 60, 80)
_BIN_COUNT = 60

type Ticks = Iterable[tuple[float, str]]


@dataclass(frozen=True)
class _Axes:
    x_range: tuple[float, float]
    y_range: tuple[float, float]
    height: int

    def scale_x(self, values: Floats | float) -> Floats:
        fractions = (np.asarray(values) - self.x_range[0]) / np.ptp(self.x_range)
        return _LEFT_MARGIN + (_WIDTH - _RIGHT_MARGIN - _LEFT_MARGIN) * fractions

    def scale_y(self, values: Floats | float) -> Floats:
        fractions = (self.y_range[1] - np.asarray(values)) / np.ptp(self.y_range)
        return _TOP_MARGIN + (self.height - _BOTTOM_MARGIN - _TOP_MARGIN) * fractions

    def render_line(self, x_values: Floats, y_values: Floats, css_class: str) -> str:
        points = zip(self.scale_x(x_values), self.scale_y(y_values), strict=True)
        return f'<polyline class="{css_class}" points="{" ".join(f"{x:.1f},{y:.1f}" for x, y in points)}"/>'

    def render_svg(self, elements: Iterable[str], x_ticks: Ticks, y_ticks: Ticks, x_title: str, y_title: str) -> str:
        left, top, right, bottom = _LEFT_MARGIN, _TOP_MARGIN, _WIDTH - _RIGHT_MARGIN, self.height - _BOTTOM_MARGIN
        plot_area = (left, top, right - left, bottom - top)
        clipping_tag = '<svg x="{0}" y="{1}" width="{2}" height="{3}" viewBox="{0} {1} {2} {3}">'.format(*plot_area)
        grid = []
        for value, label in x_ticks:
            grid.append(f'<path class="grid" d="M{self.scale_x(value):.1f} {top}V{bottom}"/>')
            grid.append(f'<text x="{self.scale_x(value):.1f}" y="{bottom + 17}">{label}</text>')
        for value, label in y_ticks:
            grid.append(f'<path class="grid" d="M{left} {self.scale_y(value):.1f}H{right}"/>')
            grid.append(f'<text class="end" x="{left - 6}" y="{self.scale_y(value) + 4:.1f}">{label}</text>')
        return (
            f'<svg viewBox="0 0 {_WIDTH} {self.height}" role="img" aria-label="{y_title} against {x_title}">'
            f"{''.join([*grid, clipping_tag, *elements])}</svg>"
            f'<path class="frame" d="M{left} {top}H{right}V{bottom}H{left}Z"/>'
            f'<text x="{(left + right) / 2}" y="{self.height - 8}">{x_title}</text>'
            f'<text transform="translate(14 {(top + bottom) / 2}) rotate(-90)">{y_title}</text></svg>'
        )


def render_det_plot(evaluations: Sequence[Evaluation]) -> str:
    """Curve n has the class `series-n`, and a marker at the operating point of the model's thresholds."""
    ticks = [(float(_compute_probits(percent / 100)), f"{percent:g}") for percent in _DET_TICK_PERCENTAGES]
    axis_range = (ticks[0][0], ticks[-1][0])
    axes = _Axes(axis_range, axis_range, _WIDTH - 14)
    elements = [axes.render_line(np.array(axis_range), np.array(axis_range), "diagonal")]
    for index, evaluation in enumerate(evaluations):
        false_accepts, false_rejects = map(_compute_probits, evaluation.curve.sample_det_points(400))
        elements.append(axes.render_line(false_accepts, false_rejects, f"curve series-{index}"))
        if evaluation.accepted is None:
            continue
        percentages = np.array([evaluation.metrics["false_accept"], evaluation.metrics["false_reject"]])
        x, y = _compute_probits(percentages / 100).clip(*axis_range)
        elements.append(
            f'<circle class="series-{index}" cx="{axes.scale_x(x):.1f}" cy="{axes.scale_y(y):.1f}" r="4.5"/>'
        )
    return axes.render_svg(elements, ticks, ticks, "False accepts (%)", "False rejects (%)")


def render_histogram(evaluation: Evaluation) -> str:
    """Target and non-target scores are normalized separately. The first and last bins include the outliers."""
    is_scored, is_target = np.isfinite(evaluation.scores), evaluation.trial_list.is_target
    masks = {"nontargets": is_scored & ~is_target, "targets": is_scored & is_target}
    scores = {css_class: evaluation.scores[mask] for css_class, mask in masks.items() if mask.any()}
    limits = np.array([[-1, 1], *(np.percentile(values, [0.1, 99.9]) for values in scores.values())])
    edges = np.linspace(limits.min(), limits.max(), _BIN_COUNT + 1)
    percentages = {
        css_class: 100 * np.histogram(values.clip(edges[0], edges[-1]), edges)[0] / len(values)
        for css_class, values in scores.items()
    }
    max_percentage = max((float(values.max()) for values in percentages.values()), default=1.0)
    axes = _Axes((edges[0], edges[-1]), (0, 1.05 * max_percentage), 280)
    elements = [
        axes.render_line(edges.repeat(2), np.pad(values.repeat(2), 1), css_class)
        for css_class, values in percentages.items()
    ]
    x_ticks, y_ticks = _compute_ticks(*axes.x_range), _compute_ticks(*axes.y_range)
    return axes.render_svg(elements, x_ticks, y_ticks, "Score (log-likelihood ratio)", "Trials (%)")


def _compute_probits(rates: Floats | float) -> Floats:
    return ndtri(np.clip(rates, 1e-9, 1 - 1e-9))


def _compute_ticks(low: float, high: float) -> Ticks:
    """Return at most nine ticks at multiples of 1, 2 or 5 times a power of ten."""
    unit = 10 ** np.floor(np.log10((high - low) / 8))
    step = next(unit * factor for factor in (1, 2, 5, 10) if (high - low) / (unit * factor) <= 8)
    return [(index * step, f"{index * step:g}") for index in range(int(np.ceil(low / step)), int(high // step) + 1)]
