"""What goes into training and what comes out, whichever the method."""

from dataclasses import dataclass, field

from pairsift.models.captioning.probe import Matrix

CHECKPOINT = "checkpoint.pt"


@dataclass(frozen=True, slots=True)
class LoraSettings:
    epochs: int = 5
    batch_size: int = 2
    rank: int = 16  # vLLM's default max_lora_rank.
    learning_rate: float | None = None  # By the model's size.
    references: bool | None = None  # In the prompt. By the model's size.
    checkpointing: bool | None = None  # On CUDA.


@dataclass(slots=True)
class Curves:
    steps_per_epoch: int
    training: list[float] = field(default_factory=list)  # The loss of each step.
    validation: list[float] = field(default_factory=list)  # Before training, and after each epoch.


@dataclass(frozen=True, slots=True)
class Fit:
    base_model: str
    base_weights: str | list[float]
    probabilities: Matrix  # Of the held-out frames.
    curves: Curves | None = None
    shows_references: bool = False
    is_tiled: bool = False
    is_gated: bool = False
