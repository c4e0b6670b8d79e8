"""The settings of an emulated link."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Shape:
    """A link's settings. Each direction has half the RTT and the full loss. Rates count Ethernet frames, if set."""

    rtt_ms: float
    down_mbit: float | None = None
    up_mbit: float | None = None
    loss_pct: float = 0
    profile: str | None = None

    def __str__(self) -> str:
        rate = f", {self.down_mbit:g} Mbit/s" if self.down_mbit else ""
        return self.profile or f"{self.rtt_ms:g} ms{rate}"


# Sengupta et al.'s access networks, and a geostationary one with round figures.
PROFILES = {
    shape.profile or "": shape
    for shape in (
        Shape(14.77, 99.86, 109.10, profile="fibre"),
        Shape(25.18, 165.05, 11.63, profile="cable"),
        Shape(42.36, 10.73, 0.84, profile="dsl"),
        Shape(91.85, 53.95, 21.18, profile="4g"),
        Shape(104.50, 28.65, 4.22, profile="4g-medium"),
        Shape(600, 20, 3, profile="satellite"),
    )
}
