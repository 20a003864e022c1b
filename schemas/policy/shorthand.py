"""Lets a rule say in its own table what it bounds: some prompts, a linear head or an image classifier."""

from typing import Any

# The kinds of signal that have a shorthand, each with its options. The first option is the one that selects the kind.
OPTIONS = {"prompts": ("like", "unlike"), "head": ("head", "label", "model"), "classifier": ("classifier", "label")}
KEYS = {option for options in OPTIONS.values() for option in options}


def expanded(policy: Any) -> Any:
    """Returns a policy's table with the settings of each such rule moved to a signal of the rule's name."""
    if not isinstance(policy, dict):
        return policy
    rules, signals = policy.get("rules"), policy.get("signals", {})
    if not (isinstance(rules, dict) and isinstance(signals, dict)):
        return policy
    rules, signals = dict(rules), dict(signals)
    for name, rule in rules.items():
        kinds = [kind for kind, options in OPTIONS.items() if isinstance(rule, dict) and options[0] in rule]
        if not kinds:
            continue
        if len(kinds) > 1 or "signal" in rule or name in signals:
            raise ValueError(
                f"the rule {name} takes only one of `like`, `head`, `classifier`, `signal` and a table [signals.{name}]"
            )
        rest = dict(rule)
        options = {option: rest.pop(option) for option in OPTIONS[kinds[0]] if option in rest}
        signals[name] = {"kind": kinds[0], "options": options, "assets": rest.pop("assets", {})}
        rules[name] = rest | {"signal": name}
    return policy | {"rules": rules, "signals": signals}
