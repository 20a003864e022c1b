"""A detector's figures, or a judge's, in the terminal."""

from typing import Any

from pairsift.cli.render.terminal import print_table

Result = dict[str, Any]  # As --json prints it.


def print_scores(title: str, result: Result) -> None:
    print(f"{title}, on {result['frames']:,} frames (95% intervals):\n")
    print_table(["figure", "value"], [[name, _ranged(result, name)] for name in result["intervals"]])
    if isinstance(characters := result.get("characters"), dict):
        print()
        print_table(
            ["character", "frames", "precision", "recall", "f1"],
            [[n, f"{own['frames']:,}", *(_ranged(own, f) for f in own["intervals"])] for n, own in characters.items()],
        )
    print()


def print_differences(title: str, differences: Result) -> None:
    rows = [
        [name, f"{gap['value']:+.3f} ({gap['low']:+.2f} to {gap['high']:+.2f})", f"{gap['p']:.4f}"]
        for name, gap in differences.items()
        if gap
    ]
    print_table(["figure", title, "p, paired"], rows)
    print()


def _ranged(result: Result, name: str) -> str:
    return "-" if result[name] is None else "{:.3f} ({:.2f} to {:.2f})".format(result[name], *result["intervals"][name])
