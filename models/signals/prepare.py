"""Turns a policy's prompts and heads into assets, so that a router and a replay need neither a model nor a file."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import tomlkit
from pydantic import ValidationError

from pairsift.models.clip.embedder import Embedder
from pairsift.models.clip.presets import PRESETS
from pairsift.models.signals.head import Head, HeadFile, HeadOptions
from pairsift.models.signals.made_from import MODEL, SETTINGS, has_stamp, stamp
from pairsift.models.signals.prompts import PromptOptions, Prompts
from pairsift.models.signals.vectors import Arrays, arrays_in, asset_of
from pairsift.schemas.errors import PairsiftError
from pairsift.schemas.policy import edit
from pairsift.schemas.policy.assets import asset_digest
from pairsift.schemas.policy.file import PolicyFile, load_policy, parse_policy, shipped_for
from pairsift.schemas.policy.model import Policy
from pairsift.schemas.policy.rule_sets import RuleSet, numbers_folder, shipped_head, with_rules

ROLE = "numbers"  # The keyword under which both kinds of signal get their asset.


def prepare(file: PolicyFile, rules: RuleSet | None = None, scorer: Callable[[], Embedder] | None = None) -> PolicyFile:
    """Returns the policy with a rule set, if one is given, and with current assets for all its prompts and heads.

    Only prompts that are new or edited need a model. That is `scorer`, or else the policy's own, which is then loaded.
    """
    ruled = with_rules(file, rules) if rules else file
    maker, made = _AssetMaker(ruled, cache(scorer or (lambda: _load_model(file)))), {}
    for name, setup in ruled.policy.signals.items():
        try:
            if (arrays := maker.arrays(name)) is not None:
                asset = asset_of(**arrays, **{MODEL: stamp(maker.space)})
                if (digest := asset_digest(asset)) != setup.assets.get(ROLE) or digest not in ruled.assets:
                    made[name] = asset
        except ValidationError as error:
            problem = error.errors()[0]
            raise PairsiftError(f"{file.name}: {name}.{problem['loc'][0]}: {problem['msg']}") from error
    if not made:
        return ruled
    document = tomlkit.parse(ruled.toml)
    for name, asset in made.items():
        section = "rules" if edit.find(document, ("signals", name)) is None else "signals"
        edit.put(document, (section, name, "assets"), tomlkit.value(f'{{ {ROLE} = "{asset_digest(asset)}" }}'))
    assets = {**ruled.assets, **{asset_digest(asset): asset for asset in made.values()}}
    return parse_policy(edit.text_of(document), file.name).with_assets(assets)


def as_written(policy: Policy) -> Policy:
    """Leaves out the embeddings of prompts, whose last digits depend on the machine that has made them."""
    prompts = {name: setup for name, setup in policy.signals.items() if (setup.kind or name) == Prompts.name}
    bare = {name: setup.model_copy(update={"assets": {}}) for name, setup in prompts.items()}
    return policy.model_copy(update={"signals": policy.signals | bare})


def space_of(fingerprint: str) -> str:
    """Names the space of a model's embeddings, which an int8 model shares with the full one."""
    return folder.name if (folder := numbers_folder(fingerprint)) else fingerprint


@dataclass(frozen=True)
class _AssetMaker:
    file: PolicyFile
    scorer: Callable[[], Embedder]

    @property
    def space(self) -> str:
        return space_of(self.file.policy.fingerprint)

    def arrays(self, name: str) -> Arrays | None:
        """Returns the arrays that a signal needs, or None if its asset is to stay as it is."""
        setup = self.file.policy.signals[name]
        held = self.file.assets.get(setup.assets.get(ROLE, ""))

        def is_current(*settings: object) -> bool:
            arrays = arrays_in(held) if held else {}
            return has_stamp(arrays, SETTINGS, *settings) and has_stamp(arrays, MODEL, self.space)

        if (setup.kind or name) == Prompts.name:
            prompts = PromptOptions.model_validate(setup.options)
            return None if is_current(*prompts.settings) else self._prompts(name, prompts)
        if (setup.kind or name) == Head.name:
            options = HeadOptions.model_validate(setup.options)
            return self._head(name, options, is_current=is_current(*options.settings))
        return None

    def _prompts(self, name: str, options: PromptOptions) -> Arrays:
        folder = numbers_folder(self.file.policy.fingerprint)
        if folder and (path := folder / f"{name}.prompts.safetensors").is_file():
            shipped = arrays_in(path.read_bytes())
            if has_stamp(shipped, SETTINGS, *options.settings):
                return shipped
        self.file.require(self.scorer().fingerprint, self.scorer().name)
        return options.embedded(self.scorer())

    def _head(self, name: str, options: HeadOptions, *, is_current: bool) -> Arrays | None:
        """A file is read whenever it is there, since it may have changed. A shipped head stays what it was."""
        policy = self.file.policy
        shipped = shipped_head(options.head, policy.fingerprint)
        path = shipped or Path(self.file.name).parent / Path(options.head).expanduser()
        if is_current and (shipped or not path.is_file()):
            return None
        where = f"The head {options.head} of the signal {name} in {self.file.name}"
        if not path.is_file():
            raise PairsiftError(f"{where} is neither a file at {path}, nor shipped for this model.")
        head = HeadFile.read(path)
        if not (head.fingerprint or options.model):
            raise PairsiftError(f'{where} does not say which model it is for. Add it, as in model = "clip-l14".')
        if head.fingerprint:
            fits = space_of(head.fingerprint) == self.space
        elif options.model in PRESETS:
            fits = space_of(load_policy(options.model).policy.fingerprint) == self.space
        else:
            fits = options.model == policy.model
        preset = PRESETS.get(self.space)
        if not fits or (preset and head.weight.shape[1] != preset.width):
            raise PairsiftError(
                f"{where} was trained on another model than {policy.model or policy.fingerprint}, so its output would "
                "mean nothing. Score with the head's model, or train a head with `pairsift gold train`."
            )
        return head.arrays(options)


def _load_model(file: PolicyFile) -> Embedder:
    from pairsift.models.clip.scorer import Scorer

    if not (model := (shipped_for(file.policy.fingerprint) or file).policy.model):
        raise PairsiftError(f"{file.name} has prompts to embed, so it needs a line `model` that names its model.")
    return Scorer(model)
