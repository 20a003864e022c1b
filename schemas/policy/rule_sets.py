"""The shipped sets of rules, and how a policy gets one. `schemas/rule_sets/` has their text and their numbers."""

import logging
from enum import StrEnum
from functools import cache
from pathlib import Path
from typing import Any

import tomlkit

from pairsift.schemas.policy import edit
from pairsift.schemas.policy.edit import Key
from pairsift.schemas.policy.file import PolicyFile, parse_policy, shipped_for
from pairsift.schemas.policy.model import Policy

log = logging.getLogger(__name__)

FOLDER = Path(__file__).parents[1] / "rule_sets"
NAMED = ("rules", "signals")  # Each entry of these tables is added on its own. Any other setting is added whole.


class RuleSet(StrEnum):
    """Each set has all that the ones before it have."""

    MATCH = "match"
    STANDARD = "standard"
    T2I = "t2i"


DEFAULT_RULES = RuleSet.STANDARD


def numbers_folder(fingerprint: str) -> Path | None:
    """Returns the folder with the heads and the embedded prompts that are shipped for a model, if there is one."""
    shipped = shipped_for(fingerprint)
    # An int8 model's embeddings lie close enough to the full model's for a head.
    return FOLDER / str(shipped.policy.model).removesuffix("-int8") if shipped else None


def shipped_head(name: str, fingerprint: str) -> Path | None:
    folder = numbers_folder(fingerprint)
    return path if folder and name.isidentifier() and (path := folder / f"{name}.safetensors").is_file() else None


def with_rules(file: PolicyFile, rules: RuleSet) -> PolicyFile:
    """Returns the policy with this set in place of any other. Whatever a user has written or edited stays as it is.

    The result may name prompts and heads whose assets it does not hold yet. `models.signals.prepare` makes those.
    """
    policy, document, wanted = file.policy, tomlkit.parse(file.toml), _entries(rules)
    has = {key for key in _entries(RuleSet.T2I) if edit.find(document, key) is not None}
    sets = [_alone(one) for one in RuleSet if one is not RuleSet.MATCH]
    unedited = {key for key in has if any(_meaning(policy, key) == _meaning(one, key) for one in sets)}
    for key, entry in list(wanted.items()):
        head = entry.get("head") if isinstance(entry, dict) else None
        if head and key not in has and not shipped_head(head, policy.fingerprint):
            _warn_once(key[-1], policy.model or file.name)
            del wanted[key]
    if all(_meaning(policy, key) == _meaning(_alone(rules), key) for key in unedited) and wanted.keys() <= has:
        return file
    for key in unedited:
        edit.remove(document, key)
        # A calibrated policy has a rule's prompts or head in a table of their own.
        if key[0] == "rules" and (own := ("signals", key[1])) not in has and edit.find(document, own) is not None:
            edit.remove(document, own)
    for key, entry in wanted.items():
        if key not in has - unedited:
            edit.put(document, key, entry)
    return parse_policy(edit.text_of(document), file.name).with_assets(file.assets)


@cache
def _warn_once(rule: str, model: str) -> None:
    log.warning("The rule %s is left out, since no head is shipped for %s.", rule, model)


def _entries(rules: RuleSet) -> dict[Key, Any]:
    entries: dict[Key, Any] = {}
    for one in list(RuleSet)[1 : list(RuleSet).index(rules) + 1]:
        for name, value in tomlkit.parse((FOLDER / f"{one}.toml").read_text(encoding="utf-8")).items():
            entries |= {(name, key): entry for key, entry in value.items()} if name in NAMED else {(name,): value}
    return entries


@cache
def _alone(rules: RuleSet) -> Policy:
    """Returns a policy that has nothing but this set."""
    document = tomlkit.parse('fingerprint = ""\ndefault = {low = 0, high = 0}\n')
    for key, entry in _entries(rules).items():
        edit.put(document, key, entry)
    return parse_policy(tomlkit.dumps(document), f"the rule set {rules}").policy


def _meaning(policy: Policy, key: Key) -> object:
    if key[0] not in NAMED:
        return getattr(policy, key[0])
    setup = policy.signals.get(key[1])
    return policy.rules.get(key[1]) if key[0] == "rules" else None, setup and (setup.kind, setup.options)
