"""The digest by which a run's folder recognises the policy that it was started with."""

import hashlib
import json

from pydantic import BaseModel

from pairsift.models.signals.prepare import as_written
from pairsift.schemas.policy.model import Policy

# Stored digests include these fields even at their defaults. Any field that is added to the policy counts only where
# it differs from its default, so that adding it disowns no folder. This table must therefore never change.
_ALWAYS_HASHED = {
    "": {"model", "languages", "domains", "unreadable", "placeholders", "recaption_below", "image", "recaption"},
    "languages": {"domains"},
    "image": {"min_side", "max_blankness"},
    "recaption": {"min_side", "max_aspect", "min_sharpness", "max_blankness"},
}


def policy_digest(policy: Policy) -> str:
    """Hashes what the policy says and not its text, so that a changed comment does not make another run."""
    content = json.dumps(_content(as_written(policy), section=""), sort_keys=True, default=sorted)
    return hashlib.sha256(content.encode()).hexdigest()[:16]


def _content(value: object, section: str) -> object:
    if isinstance(value, BaseModel):
        fields, always = type(value).model_fields, _ALWAYS_HASHED.get(section, set())
        return {
            name: _content(item, name)
            for name, item in value
            if name in always or item != fields[name].get_default(call_default_factory=True)
        }
    if isinstance(value, dict):
        return {key: _content(item, section) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_content(item, section) for item in value]
    return value
