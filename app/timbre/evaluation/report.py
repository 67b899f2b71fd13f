"""Formats the evaluations of one trial list as a text table, a score file and an HTML report."""

import csv
from collections.abc import Mapping
from html import escape
from itertools import starmap
from pathlib import Path

import numpy as np

from timbre.evaluation.plots import render_det_plot, render_histogram
from timbre.evaluation.results import Evaluation

type Evaluations = Mapping[str, Evaluation]  # by model name

_METRIC_TEMPLATES = {
    "EER": "{eer:.2f}%",
    "EER, 95% interval by speaker": "{eer_low:.2f} to {eer_high:.2f}%",
    "False accepts at the model's threshold": "{false_accept:.2f}%",
    "False rejects at the model's threshold": "{false_reject:.2f}%",
    "False rejects at 1% false accepts": "{false_reject_at_1:.2f}%",
    "False rejects at 0.1% false accepts": "{false_reject_at_0_1:.2f}%",
    "DCF, SRE08: minimum / actual": "{min_dcf08:.3f} / {actual_dcf08:.3f}",
    "DCF, prior 0.05: minimum / actual": "{min_dcf_p05:.3f} / {actual_dcf_p05:.3f}",
    "DCF, prior 0.01: minimum / actual": "{min_dcf_p01:.3f} / {actual_dcf_p01:.3f}",
    "DCF, SRE10: minimum / actual": "{min_dcf10:.3f} / {actual_dcf10:.3f}",
    "Cllr: minimum / actual": "{min_cllr:.3f} / {cllr:.3f}",
    "Failures to acquire": "{refused:.2f}%",
    "Trials: target / non-target": "{targets:,} / {nontargets:,}",
}
_COLORS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000")  # Okabe-Ito palette
_MAX_LISTED_RECORDINGS = 200
_STYLE = """
body { font: 15px/1.5 system-ui, sans-serif; color: #1c2330; max-width: 62rem; margin: 2rem auto; padding: 0 1rem }
h1, p, li { overflow-wrap: anywhere } h2 { margin-top: 2rem } p, figcaption { color: #4a5568 }
.scroll { overflow-x: auto } table { border-collapse: collapse; font-variant-numeric: tabular-nums }
th, td { padding: .3rem .8rem; border-bottom: 1px solid #e2e6ec; text-align: right; white-space: nowrap }
th[scope=row] { text-align: left; font-weight: 400; padding-left: 0 }
.plots { display: flex; flex-wrap: wrap; gap: 1.5rem } figure { margin: 0; flex: 0 1 30rem }
figcaption { text-align: center } svg text { font-size: 12px; fill: #4a5568; text-anchor: middle }
svg .end { text-anchor: end } .grid { stroke: #e8ebf0 } .frame { stroke: #9aa3b2; fill: none }
.diagonal { stroke: #9aa3b2; stroke-dasharray: 3 4 } circle { fill: currentColor; stroke: white }
.curve { fill: none; stroke: currentColor; stroke-width: 2; stroke-linejoin: round }
.targets { color: #007a5a } .nontargets { color: #70788a }
polyline.targets, polyline.nontargets { stroke: currentColor; fill: currentColor; fill-opacity: .25 }
.legend { white-space: nowrap; margin: 0 .4rem }
"""


def format_table(evaluations: Evaluations) -> str:
    rows = [["", *evaluations], *_format_metric_rows(evaluations)]
    heading_width, *widths = (max(map(len, column)) for column in zip(*rows, strict=True))
    return "\n".join(
        "   ".join([heading.ljust(heading_width), *map(str.rjust, cells, widths, strict=True)])
        for heading, *cells in rows
    )


def write_scores(path: Path, evaluations: Evaluations) -> None:
    """Write one tab-separated row per trial. A failure to acquire has an empty score and the decision `refused`."""
    trial_list = next(iter(evaluations.values())).trial_list
    model_ids = np.array([_escape_formula(enrollment.id) for enrollment in trial_list.enrollments], object)
    entry_ids = np.array([_escape_formula(entry.id) for entry in trial_list.entries], object)
    headings = ["model", "probe", "label"]
    columns = [
        model_ids[trial_list.enrollment_indices].tolist(),
        entry_ids[trial_list.probe_indices].tolist(),
        np.array(["nontarget", "target"], object)[trial_list.is_target.astype(int)].tolist(),
    ]
    for model_name, evaluation in evaluations.items():
        headings += [f"{field} {model_name}" if len(evaluations) > 1 else field for field in ("score", "decision")]
        decision_codes = np.where(
            np.isinf(evaluation.scores), 2, 3 if evaluation.accepted is None else evaluation.accepted
        )
        columns.append(["" if score == -np.inf else f"{score:.4f}" for score in evaluation.scores.tolist()])
        columns.append(np.array(["reject", "accept", "refused", ""], object)[decision_codes].tolist())
    with path.open("w", encoding="utf-8", errors="backslashreplace", newline="") as file:
        writer = csv.writer(file, delimiter="\t", lineterminator="\n")
        writer.writerow(headings)
        writer.writerows(zip(*columns, strict=True))


def render_html_report(title: str, evaluations: Evaluations) -> str:
    """Render a self-contained page, with no script, font or other external resource."""
    series_styles, legend_items = "", []
    for index, model_name in enumerate(evaluations):
        is_dashed = index >= len(_COLORS)
        dash_style = "; stroke-dasharray: 6 4" if is_dashed else ""
        series_styles += f".series-{index} {{ color: {_COLORS[index % len(_COLORS)]}{dash_style} }}"
        legend_items.append(_render_legend_item(f"series-{index}", model_name, "╍" if is_dashed else "━"))
    table_head = "".join(f'<th scope="col">{item}</th>' for item in legend_items)
    table_body = "".join(
        f'<tr><th scope="row">{heading}</th>{"".join(f"<td>{cell}</td>" for cell in cells)}</tr>'
        for heading, *cells in _format_metric_rows(evaluations)
    )
    histograms = "".join(
        f"<figure>{render_histogram(evaluation)}<figcaption>{escape(model_name)}</figcaption></figure>"
        for model_name, evaluation in evaluations.items()
    )
    return f"""<!doctype html>
<html lang="en"><head><meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">
<title>Timbre evaluation: {escape(title)}</title><style>{_STYLE}{series_styles}</style></head><body>
<h1>Timbre evaluation</h1>
<p>Trial list: {escape(title)}. Lower is better for every metric.
A failure to acquire (a trial without usable audio) counts as a rejection.</p>
<div class="scroll"><table><thead><tr><td></td>{table_head}</tr></thead><tbody>{table_body}</tbody></table></div>
<h2>Detection error trade-off</h2>
<p>Each curve crosses the dashed line at its EER. The marker is the operating point of the model's threshold,
clipped to the plot area.</p>
<div class="plots"><figure>{render_det_plot(list(evaluations.values()))}
<figcaption>{" ".join(legend_items)}</figcaption></figure></div>
<h2>Scores</h2>
<p>{_render_legend_item("nontargets", "non-target trials", "■")}
{_render_legend_item("targets", "target trials", "■")}</p>
<div class="plots">{histograms}</div>
{"".join(starmap(_render_skipped_recordings, evaluations.items()))}
</body></html>
"""


def _format_metric_rows(evaluations: Evaluations) -> list[list[str]]:
    return [
        [heading, *(_format_metric(template, evaluation) for evaluation in evaluations.values())]
        for heading, template in _METRIC_TEMPLATES.items()
    ]


def _format_metric(template: str, evaluation: Evaluation) -> str:
    if evaluation.accepted is None and template.startswith(("{false_accept:", "{false_reject:")):
        return "uncalibrated"
    return template.format_map(evaluation.metrics)


def _render_legend_item(css_class: str, label: str, symbol: str) -> str:
    return f'<span class="legend"><span class="{css_class}" aria-hidden="true">{symbol}</span> {escape(label)}</span>'


def _render_skipped_recordings(model_name: str, evaluation: Evaluation) -> str:
    if not evaluation.skipped_recordings:
        return ""
    items = "".join(
        f"<li>{escape(skipped.entry_id)}: {escape(skipped.reason)}</li>"
        for skipped in evaluation.skipped_recordings[:_MAX_LISTED_RECORDINGS]
    )
    if (omitted_count := len(evaluation.skipped_recordings) - _MAX_LISTED_RECORDINGS) > 0:
        items += f"<li>and {omitted_count:,} more</li>"
    return f"<h2>Recordings skipped by {escape(model_name)}</h2><ul>{items}</ul>"


def _escape_formula(text: str) -> str:
    """Prefix an apostrophe to text that a spreadsheet would evaluate as a formula."""
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text
