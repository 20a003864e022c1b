"""The Grafana dashboard. After a change: python helm/dashboard.py > helm/files/dashboard.json"""

import itertools

from grafana_foundation_sdk.builders import bargauge, common, dashboard, heatmap, prometheus, stat, timeseries
from grafana_foundation_sdk.cog.encoder import JSONEncoder
from grafana_foundation_sdk.models import dashboard as model
from grafana_foundation_sdk.models.common import (
    BarGaugeDisplayMode,
    BigValueColorMode,
    DataSourceRef,
    StackingMode,
    VizOrientation,
)
from grafana_foundation_sdk.models.heatmap import HeatmapColorMode
from grafana_foundation_sdk.models.prometheus import PromQueryFormat

DATASOURCE = DataSourceRef(type_val="prometheus", uid="${datasource}")
PIPELINE = 'pipeline="$pipeline"'
WINDOW = f'{PIPELINE}, window="$window"'
TITLES = {"lang": "language", "source": "source"}
FEWEST_PAIRS, COVERED = 100, 0.9  # As for the estimate in summary.json.


def total(figure: str, by: str = "", only: str = "") -> str:
    """Over the stats workers, each of which has some of the partitions."""
    return f"sum by ({by}) (pairsift_{TITLES.get(by, 'language')}_{figure}{{{WINDOW}{only}}})"


def retention(by: str = "") -> str:
    accepted, pairs = total("latest_pairs", by, ', route="accept"'), total("latest_pairs", by)
    return f"({accepted} or 0 * {pairs}) / {pairs}"


def by_rule(figure: str) -> str:
    return f"sum by (rule) (pairsift_rule_{figure}_pairs{{{WINDOW}}})"


def by_signal(figure: str, only: str = "") -> str:
    return f"sum by (signal) (pairsift_signal_{figure}{{{WINDOW}{only}}})"


def noise(by: str = "") -> str:
    assessed, scored = total("assessed_pairs", by), total("pairs", by, ', route!="dead"')
    ratio = f"clamp({total('noisy_pairs', by)} / ({assessed} >= {FEWEST_PAIRS}), 0, 1)"
    return f"{ratio} and {assessed} >= {COVERED} * {scored}"


def rate(name: str, by: str = "", only: str = "") -> str:
    return f"sum by ({by}) (rate(pairsift_{name}{{{PIPELINE}{only}}}[$__rate_interval]))"


def quantile(share: float, name: str, by: str = "") -> str:
    return f"histogram_quantile({share}, {rate(f'{name}_bucket', f'le, {by}' if by else 'le')})"


def highest(name: str, by: str = "") -> str:
    """Every worker reports the same figure."""
    return f"max by ({by}) (pairsift_{name}{{{PIPELINE}}})"


def query(expression: str, legend: str = "") -> prometheus.Dataquery:
    return prometheus.Dataquery().ref_id("A").expr(expression).legend_format(legend)


def tile(title: str, about: str, unit: str, expression: str) -> stat.Panel:
    """An instant query, so that a figure which has become unknown does not linger."""
    panel = stat.Panel().title(title).description(about).datasource(DATASOURCE).unit(unit).span(4).height(4)
    panel = panel.reduce_options(common.ReduceDataOptions().calcs(["lastNotNull"]))
    return panel.color_mode(BigValueColorMode.NONE).no_value("unknown").with_target(query(expression).instant())


def plot(title: str, unit: str, expression: str, legend: str, stacked: bool = False) -> timeseries.Panel:
    panel = timeseries.Panel().title(title).datasource(DATASOURCE).unit(unit).min(0).span(8).height(8)
    if stacked:
        panel = panel.stacking(common.StackingConfig().mode(StackingMode.NORMAL)).fill_opacity(40)
    return panel.legend(common.VizLegendOptions().show_legend(True)).with_target(query(expression, legend))


def funnel() -> bargauge.Panel:
    """No step has more pairs left than the one before, so sorting puts the steps in the policy's order."""
    left = f"{by_rule('left')} unless {by_rule('removed')} == 0"
    panel = bargauge.Panel().title("Pairs left after each rule").datasource(DATASOURCE).unit("short").min(0)
    panel = panel.description("New pairs in the window, as crawled. A rule that has removed none is left out.")
    panel = panel.reduce_options(common.ReduceDataOptions().calcs(["lastNotNull"])).span(8).height(8)
    panel = panel.color_scheme(dashboard.FieldColor().mode(model.FieldColorModeId.FIXED).fixed_color("green"))
    panel = panel.orientation(VizOrientation.HORIZONTAL).display_mode(BarGaugeDisplayMode.BASIC)
    return panel.with_target(query(f"sort_desc({left})", "{{rule}}").instant())


def heat_map(signal: str, by: str) -> heatmap.Panel:
    buckets = f'sum by (le) (pairsift_{TITLES[by]}_{signal}_bucket{{{WINDOW}, {by}=~"${by}"}})'
    colours = heatmap.HeatmapColorOptions().mode(HeatmapColorMode.SCHEME).scheme("Viridis").exponent(0.5).steps(64)
    panel = heatmap.Panel().title(f"{signal.title()}s by {TITLES[by]}: ${by}").datasource(DATASOURCE).span(12).height(9)
    return panel.calculate(False).color(colours).with_target(query(buckets, "{{le}}").format(PromQueryFormat.HEATMAP))


def variable(name: str, series: str) -> dashboard.QueryVariable:
    values = dashboard.QueryVariable(name).datasource(DATASOURCE).query(f"label_values({series}, {name})")
    return values.refresh(model.VariableRefresh.ON_TIME_RANGE_CHANGED).sort(model.VariableSort.ALPHABETICAL_DESC)


def rows() -> dict[str, list[stat.Panel | timeseries.Panel | heatmap.Panel | bargauge.Panel]]:
    captions = " / ".join(rate("recaptioned_pairs_total", only=only) for only in (', route="accept"', ""))
    mean_batch = f"{rate('batch_size_records_sum', 'role')} / {rate('batch_size_records_count', 'role')}"
    latency = quantile(0.95, "submit_to_verdict_seconds")
    means = " / ".join([by_signal("summed_values"), by_signal("pairs", ', kind="number"')])
    missing = by_signal("pairs", ', kind="missing"')
    missing = f"({missing} or 0 * {by_signal('pairs')}) / {by_signal('pairs')}"
    recent, target = (highest(f"decoys_passing_{name}", "lang") for name in ("recent", "target"))
    drift = plot("Decoys passing, and their target", "percentunit", recent, "{{lang}}")
    return {
        "How much do we keep, how noisy is the feed, are we keeping up?": [
            tile("Retention", "New pairs in the window that are accepted as crawled.", "percentunit", retention()),
            tile("Mismatched text", "The noise, as estimated from decoys. It needs 100 pairs.", "percentunit", noise()),
            tile(
                "Lag", "Records that wait to be scored or routed.", "short", f"sum({highest('lag_records', 'group')})"
            ),
            tile("Time to verdict", "From reaching raw, at the 95th percentile.", "s", latency),
            tile("New pairs a second", "Without duplicates.", "short", rate("pairs_total")),
            tile("Policy", "The live version.", "none", highest("policy_version")),
            plot("Retention over time", "percentunit", retention(), "retention"),
            plot("Mismatched text over time", "percentunit", noise(), "mismatched text"),
            plot("Lag by role", "short", highest("lag_records", "group"), "{{group}}"),
        ],
        "What each rule removes, in the window": [
            funnel(),
            plot("Removed by each rule", "short", f"{by_rule('removed')} > 0", "{{rule}}", stacked=True),
            plot("Failing each rule, first or not", "short", f"{by_rule('failed')} > 0", "{{rule}}"),
        ],
        **{
            f"By {title}": [
                plot(f"Retention by {title}", "percentunit", retention(by), f"{{{{{by}}}}}"),
                plot(f"Mismatched text by {title}", "percentunit", noise(by), f"{{{{{by}}}}}"),
                plot(f"Pairs in the window by {title}", "short", total("pairs", by), f"{{{{{by}}}}}", stacked=True),
            ]
            for by, title in TITLES.items()
        },
        "Margins and scores: the bands apply to the margin if the policy has a bank": [
            heat_map(signal, by) for signal in ("margin", "score") for by in TITLES
        ],
        "Signals and drift": [
            plot("Mean of each signal", "short", means, "{{signal}}").min(None),
            plot("Pairs with no value", "percentunit", missing, "{{signal}}"),
            drift.with_target(query(target, "{{lang}} target").ref_id("B")),
        ],
        "First routes and reasons, in the window": [
            plot("Routes", "short", total("pairs", "route"), "{{route}}", stacked=True),
            plot("Drop reasons", "short", total("pairs", "reason", ', route="drop"'), "{{reason}}", stacked=True),
            plot("Dead records", "short", total("pairs", "reason", ', route="dead"'), "{{reason}}", stacked=True),
        ],
        "Re-captioning": [
            plot("Backlog", "short", highest("recaption_backlog_records"), "offsets"),
            plot("Captions a second", "short", rate("recaptioned_pairs_total", "route"), "{{route}}", stacked=True),
            plot("Yield: captions accepted", "percentunit", captions, "yield"),
        ],
        "Workers": [
            plot("Records a second", "short", rate("records_total", "role"), "{{role}}"),
            plot("Mean batch", "short", mean_batch, "{{role}}"),
            plot(
                "Time a batch, 95%", "s", quantile(0.95, "stage_duration_seconds", "role, stage"), "{{role}} {{stage}}"
            ),
            plot("Aborted transactions a second", "short", rate("aborted_transactions_total", "role"), "{{role}}"),
            plot("Duplicates a second", "short", rate("duplicate_pairs_total"), "duplicates"),
            plot("Replayed pairs a second", "short", rate("replayed_pairs_total", "route"), "{{route}}", stacked=True),
        ],
    }


def build() -> model.Dashboard:
    version = f"pairsift_policy_version{{{PIPELINE}}}"
    changes = (
        dashboard.AnnotationQuery().name("Policy changes").datasource(DATASOURCE).enable(True).icon_color("orange")
    )
    board = (
        dashboard.Dashboard("pairsift")
        .uid("pairsift")
        .refresh("30s")
        .time("now-3h", "now")
        .tooltip(model.DashboardCursorSync.CROSSHAIR)
        .with_variable(dashboard.DatasourceVariable("datasource").type("prometheus"))
        .with_variable(variable("pipeline", "pairsift_lag_records"))
        .with_variable(variable("window", f"pairsift_language_pairs{{{PIPELINE}}}"))
        .annotation(changes.expr(f"max({version}) > max(min_over_time({version}[2m]))"))
    )
    for by, title in TITLES.items():
        board.with_variable(
            variable(by, f"pairsift_{title}_pairs{{{WINDOW}}}").include_all(True).all_value(".*").multi(True)
        )
    ids = itertools.count(1)
    for title, panels in rows().items():
        board.with_row(dashboard.Row(title).id(next(ids)))
        for panel in panels:
            board.with_panel(panel.id(next(ids)))
    return board.build()


if __name__ == "__main__":
    print(JSONEncoder(sort_keys=True, indent=1).encode(build()))
