"""How a command is to compute."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    pass


@dataclass(frozen=True)
class Hardware:
    """How to compute. Nothing here changes a result beyond rounding."""

    device: str = "auto"
    precision: str = "auto"
    cache: bool = True
    cluster: str | None = None

    @property
    def own_device(self) -> str:
        """A cluster's workers may have a device that this machine lacks."""
        return "auto" if self.cluster else self.device
