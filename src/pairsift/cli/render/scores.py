"""Prints the figures of a detector or of a judge as tables."""

from typing import Any

from pairsift.cli.render.terminal import print_table

Result = dict[str, Any]  # This is the object that --json prints.


def print_scores(title: str, result: Result) -> None:
    print(f"{title}, on {result['frames']:,} frames (95% intervals):\n")
    print_table(["figure", "value"], [[name, _with_interval(result, name)] for name in result["intervals"]])
    if isinstance(characters := result.get("characters"), dict):
        print()
        rows = [
            [name, f"{own['frames']:,}", *(_with_interval(own, figure) for figure in own["intervals"])]
            for name, own in characters.items()
        ]
        print_table(["character", "frames", "precision", "recall", "f1"], rows)
    print()


def print_differences(title: str, differences: Result) -> None:
    rows = [
        [name, f"{gap['value']:+.3f} ({gap['low']:+.2f} to {gap['high']:+.2f})", f"{gap['p']:.4f}"]
        for name, gap in differences.items()
        if gap
    ]
    print_table(["figure", title, "p, paired"], rows)
    print()


def _with_interval(result: Result, name: str) -> str:
    return "-" if result[name] is None else "{:.3f} ({:.2f} to {:.2f})".format(result[name], *result["intervals"][name])
