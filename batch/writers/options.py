"""The choices that shape an export. A folder remembers them, so that it is written the same way each time."""

from enum import StrEnum
from typing import Self

from pydantic import BaseModel

from pairsift.batch.writers.conversion import Images
from pairsift.batch.writers.out_dir import OPTIONS, OutDir
from pairsift.schemas.errors import PairsiftError


class Format(StrEnum):
    WEBDATASET = "webdataset"
    PARQUET = "parquet"


class ExportOptions(BaseModel, frozen=True):
    """A `max_side` of 0 means no limit, and a `shard_size` of 0 lets the export choose."""

    format: Format = Format.WEBDATASET
    images: Images = Images.JPG
    max_side: int = 0
    shard_size: int = 0
    embeddings: bool = False

    def over(self, earlier: Self | None) -> Self:
        """Returns these options, with the earlier ones in place of those that were not given."""
        merged = earlier.model_copy(update=self.model_dump(exclude_unset=True)) if earlier else self
        if merged.max_side and merged.images is Images.ORIGINAL:
            raise PairsiftError("Original images cannot be scaled down. Pass --images jpg, or --max-side 0.")
        return merged


def stored_options(out: OutDir) -> ExportOptions | None:
    return ExportOptions.model_validate_json(stored) if (stored := out.stored(OPTIONS)) else None
