"""What the events of a GPU and those of the node share."""

from msgspec import Struct


class Tagged(Struct, tag_field="type"):
    """A line of the stream."""


class PcieLink(Struct, frozen=True):
    generation: int
    width: int

    @property
    def bytes_per_s(self) -> float:
        """Each way. Generations 1 and 2 spend a fifth of their rate on encoding."""
        lane = (
            0.25e9 * self.generation
            if self.generation < 3
            else 0.985e9 * 2.0 ** (self.generation - 3)
        )
        return lane * self.width

    def exceeds(self, generation: int, width: int) -> bool:
        return generation < self.generation or width < self.width

    def __str__(self) -> str:
        return f"PCIe {self.generation} x{self.width}"
