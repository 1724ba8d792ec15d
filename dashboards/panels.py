"""The few kinds of panel that the dashboards are made of, and the frame around them."""

import re
from string import ascii_uppercase

from grafana_foundation_sdk.builders import common, dashboard, prometheus, stat, table, timeseries
from grafana_foundation_sdk.models import common as options
from grafana_foundation_sdk.models import dashboard as model
from grafana_foundation_sdk.models.prometheus import PromQueryFormat

Panel = stat.Panel | timeseries.Panel | table.Panel

SOURCE = model.DataSourceRef(type_val="prometheus", uid="${datasource}")
CHOSEN = 'job="$job", owner=~"$owner"'
TAG = "tensorhold"


def series(name: str, matchers: str = "") -> str:
    """A metric of the chosen owners."""
    return f"tensorhold_{name}{{{', '.join(filter(None, [CHOSEN, matchers]))}}}"


def rate(name: str, matchers: str = "") -> str:
    return f"rate({series(name, matchers)}[$__rate_interval])"


def events(name: str) -> str:
    """How many there were lately, for what is too rare to read as a rate."""
    return f"increase({series(name)}[$__rate_interval])"


def increase(name: str) -> str:
    """Within the dashboard's time range."""
    return f"increase({series(name)}[$__range])"


def total(expression: str, by: str = "") -> str:
    return f"sum by ({by}) ({expression})" if by else f"sum({expression})"


def quantile(share: float, histogram: str, by: str = "") -> str:
    buckets = total(rate(f"{histogram}_bucket"), ", ".join(filter(None, ["le", by])))
    return f"histogram_quantile({share}, {buckets})"


def _queries(expressions: list[str]) -> list[prometheus.Dataquery]:
    return [
        prometheus.Dataquery().datasource(SOURCE).ref_id(letter).expr(expression)
        for letter, expression in zip(ascii_uppercase, expressions, strict=False)
    ]


def number(title: str, description: str, unit: str, expression: str, bad_from: float | None = None) -> Panel:
    """One figure, which turns red at `bad_from`."""
    steps = [model.Threshold(None, "text")]
    if bad_from is not None:
        steps = [model.Threshold(None, "green"), model.Threshold(bad_from, "red")]
    return (
        stat.Panel()
        .title(title)
        .description(description)
        .datasource(SOURCE)
        .unit(unit)
        .span(4)
        .height(4)
        .reduce_options(common.ReduceDataOptions().calcs(["lastNotNull"]))
        .thresholds(dashboard.ThresholdsConfig().mode(model.ThresholdsMode.ABSOLUTE).steps(steps))
        .with_target(_queries([expression])[0].instant())
    )


def graph(title: str, description: str, unit: str, lines: dict[str, str], stacked: bool = False) -> Panel:
    """`lines` has an expression for each legend."""
    panel = (
        timeseries.Panel()
        .title(title)
        .description(description)
        .datasource(SOURCE)
        .unit(unit)
        .min(0)
        .span(12)
        .height(8)
        .fill_opacity(40 if stacked else 5)
        .legend(
            common.VizLegendOptions()
            .show_legend(True)
            .display_mode(options.LegendDisplayMode.LIST)
            .placement(options.LegendPlacement.BOTTOM)
        )
        .tooltip(
            common.VizTooltipOptions()
            .mode(options.TooltipDisplayMode.MULTI)
            .sort(options.SortOrder.DESCENDING)
        )
    )
    if stacked:
        panel.stacking(common.StackingConfig().mode(options.StackingMode.NORMAL).group("A"))
    for legend, query in zip(lines, _queries(list(lines.values())), strict=True):
        panel.with_target(query.range().legend_format(legend))
    return panel


def ranking(title: str, description: str, columns: dict[str, tuple[str, str]]) -> Panel:
    """A row for each set of labels, sorted by the first column. Each column is a unit and an expression."""
    queries = _queries([expression for _, expression in columns.values()])
    names = {f"Value #{letter}": heading for letter, heading in zip(ascii_uppercase, columns, strict=False)}
    organize = {"excludeByName": {"Time": True}, "renameByName": names}
    panel = (
        table.Panel()
        .title(title)
        .description(description)
        .datasource(SOURCE)
        .span(12)
        .height(8)
        .with_transformation(model.DataTransformerConfig(id_val="merge", options={}))
        .with_transformation(model.DataTransformerConfig(id_val="organize", options=organize))
        .sort_by([common.TableSortByFieldState().display_name(next(iter(columns))).desc(True)])
    )
    for query, (heading, (unit, _)) in zip(queries, columns.items(), strict=True):
        panel.with_target(query.instant().format(PromQueryFormat.TABLE))
        panel.override_by_name(heading, [model.DynamicConfigValue(id_val="unit", value=unit)])
    return panel


def _choice(name: str, label: str, query: str) -> dashboard.QueryVariable:
    return (
        dashboard.QueryVariable(name)
        .label(label)
        .datasource(SOURCE)
        .query(query)
        .refresh(model.VariableRefresh.ON_TIME_RANGE_CHANGED)
        .sort(model.VariableSort.NATURAL_ASC)
    )


def board(title: str, description: str, rows: dict[str, list[Panel]]) -> model.Dashboard:
    # "All" is .+ and not .*, which would take in clients: their series have no owner.
    owner = _choice("owner", "Owner", 'label_values(up{job="$job"}, owner)').multi(True).include_all(True)
    others = dashboard.DashboardLink("Tensorhold").type(model.DashboardLinkType.DASHBOARDS).tags([TAG])
    built = (
        dashboard.Dashboard(f"Tensorhold: {title}")
        .uid(f"{TAG}-{re.sub('[^a-z]+', '-', title.lower())}")
        .description(description)
        .tags([TAG])
        .time("now-3h", "now")
        .refresh("30s")
        .tooltip(model.DashboardCursorSync.CROSSHAIR)
        .link(others.include_vars(True).keep_time(True))
        .with_variable(dashboard.DatasourceVariable("datasource").label("Data source").type("prometheus"))
        .with_variable(_choice("job", "Cluster", "label_values(tensorhold_build_info, job)"))
        .with_variable(owner.all_value(".+").current(model.VariableOption(text="All", value="$__all")))
    )
    ids = iter(range(1, 1000))
    for heading, panels in rows.items():
        built.with_row(dashboard.Row(heading).id(next(ids)))
        for panel in panels:
            built.with_panel(panel.id(next(ids)))
    return built.build()
