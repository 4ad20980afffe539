"""The kinds of panel. Each takes a description, so that none is without one."""

from collections.abc import Mapping
from string import ascii_uppercase
from typing import TypeVar

from grafana_foundation_sdk.builders import (
    common,
    dashboard,
    prometheus,
    stat,
    statetimeline,
    table,
    timeseries,
)
from grafana_foundation_sdk.models import common as style
from grafana_foundation_sdk.models import dashboard as model
from grafana_foundation_sdk.models.prometheus import PromQueryFormat

from .board import DATA_SOURCE

# Legend -> expression.
Queries = Mapping[str, str]
# Value -> its text and colour.
States = Mapping[int, tuple[str, str]]
P = TypeVar("P", stat.Panel, statetimeline.Panel, table.Panel, timeseries.Panel)

# The chart's scrape interval. Grafana assumes 15s, which would leave too few samples in $__rate_interval.
_STEP = "30s"


def _panel(panel: P, title: str, description: str, width: int, height: int) -> P:
    return panel.title(title).description(description).datasource(DATA_SOURCE).span(width).height(height)


def _query(expression: str, position: int = 0) -> prometheus.Dataquery:
    return prometheus.Dataquery().datasource(DATA_SOURCE).ref_id(ascii_uppercase[position]).expr(expression)


def _over_time(panel: P, queries: Queries) -> P:
    for position, (legend, expression) in enumerate(queries.items()):
        panel.with_target(_query(expression, position).range().interval(_STEP).legend_format(legend))
    return panel


def _mappings(states: States) -> list[model.ValueMapping]:
    results = {
        str(n): model.ValueMappingResult(text=text, color=color) for n, (text, color) in states.items()
    }
    return [model.ValueMap(options=results)]


def _plain() -> dashboard.FieldColor:
    # Grafana's default thresholds would turn any value over 80 red.
    return dashboard.FieldColor().mode(model.FieldColorModeId.FIXED).fixed_color("text")


def number(
    title: str, description: str, expression: str, unit: str = "none", *, width: int = 6
) -> stat.Panel:
    return (
        _panel(stat.Panel(), title, description, width, 4)
        .with_target(_query(expression).instant())
        .unit(unit)
        .color_scheme(_plain())
        .graph_mode(style.BigValueGraphMode.NONE)
        .reduce_options(common.ReduceDataOptions().calcs(["lastNotNull"]))
    )


def graph(title: str, description: str, queries: Queries, unit: str, *, width: int = 12) -> timeseries.Panel:
    panel = (
        _over_time(_panel(timeseries.Panel(), title, description, width, 8), queries)
        .unit(unit)
        .min(0)
        # An absent value is a gap, and must look like one.
        .span_nulls(False)
        .legend(common.VizLegendOptions().show_legend(True).placement(style.LegendPlacement.BOTTOM))
        .tooltip(common.VizTooltipOptions().mode(style.TooltipDisplayMode.MULTI))
    )
    return panel.max(1) if unit == "percentunit" else panel


def timeline(
    title: str, description: str, queries: Queries, states: States, *, height: int = 6
) -> statetimeline.Panel:
    return (
        _over_time(_panel(statetimeline.Panel(), title, description, 24, height), queries)
        .unit("none")
        .mappings(_mappings(states))
        .color_scheme(_plain())
        .merge_values(True)
        .fill_opacity(70)
        .show_value(style.VisibilityMode.AUTO)
        .legend(common.VizLegendOptions().show_legend(False))
    )


def listing(
    title: str,
    description: str,
    expression: str,
    columns: Mapping[str, str],
    unit: str = "none",
    *,
    width: int = 12,
    height: int = 8,
) -> table.Panel:
    """Columns map a label, or "Value", to its heading."""
    layout = {
        "excludeByName": {name: True for name in ("Time", "Value") if name not in columns},
        "indexByName": {name: position for position, name in enumerate(columns)},
        "renameByName": dict(columns),
    }
    return (
        _panel(table.Panel(), title, description, width, height)
        .with_target(_query(expression).instant().format(PromQueryFormat.TABLE))
        .unit(unit)
        .align(style.FieldTextAlignment.AUTO)
        .with_transformation(model.DataTransformerConfig(id_val="organize", options=layout))
    )


def totals(title: str, description: str, queries: Queries, labels: Mapping[str, str]) -> table.Panel:
    """A row for each set of labels, and a column for each query, sorted by the first of those.

    `labels` maps a label to its heading.
    """
    panel = _panel(table.Panel(), title, description, 24, 8).unit("none").decimals(1).no_value("-")
    headings = dict(labels)
    for position, (heading, expression) in enumerate(queries.items()):
        panel.with_target(_query(expression, position).instant().format(PromQueryFormat.TABLE))
        headings[f"Value #{ascii_uppercase[position]}"] = heading
    layout = {"excludeByName": {"Time": True}, "renameByName": headings}
    return (
        panel.align(style.FieldTextAlignment.AUTO)
        .sort_by([common.TableSortByFieldState().display_name(next(iter(queries))).desc(True)])
        .with_transformation(model.DataTransformerConfig(id_val="merge", options={}))
        .with_transformation(model.DataTransformerConfig(id_val="organize", options=layout))
    )
