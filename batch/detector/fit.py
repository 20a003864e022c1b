"""The settings that go into training and the results that come out, for either method."""

from dataclasses import dataclass, field

from pairsift.models.captioning.probe import Matrix

CHECKPOINT = "checkpoint.pt"


@dataclass(frozen=True, slots=True)
class LoraSettings:
    epochs: int = 5
    batch_size: int = 2
    rank: int = 16  # vLLM's default max_lora_rank.
    learning_rate: float | None = None  # None chooses it by the model's size.
    references: bool | None = None  # Whether the prompt shows the reference pictures. None chooses by model size.
    checkpointing: bool | None = None  # None turns gradient checkpointing on for CUDA only.


@dataclass(slots=True)
class Curves:
    steps_per_epoch: int
    training: list[float] = field(default_factory=list)  # This is the loss of each step.
    validation: list[float] = field(default_factory=list)  # This is the loss before training and after each epoch.


@dataclass(frozen=True, slots=True)
class Fit:
    base_model: str
    base_weights: str | list[float]
    probabilities: Matrix  # These are the held-out frames' probabilities.
    curves: Curves | None = None
    shows_references: bool = False
    is_tiled: bool = False
    is_gated: bool = False
