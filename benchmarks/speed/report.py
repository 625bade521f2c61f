"""Measurements as Markdown."""

from typing import NamedTuple

HEADING = "| Work | Measured | Beside (ratio of the two) |\n|---|--:|---|"


class Row(NamedTuple):
    work: str
    value: float
    unit: str = ""
    beside: dict | None = None

    def __str__(self):
        others = (
            f"{name.replace('_', ' ')}: {self._figure(other)} ({self.value / other:.2f}x)"
            for name, other in (self.beside or {}).items()
        )
        return f"| {self.work} | {self._figure(self.value)} | {'; '.join(others)} |"

    def _figure(self, value):
        digits = f"{float(f'{value:.3g}'):,.0f}" if value >= 100 else f"{value:.3g}"
        return f"{digits} {self.unit}".strip()


def rate(work, value, **beside):
    return Row(work, value, "", beside)
