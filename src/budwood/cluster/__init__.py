"""Work spread over the machines of a Ray cluster. Ray is imported only when one is used."""

from budwood.cluster.connection import connected
from budwood.cluster.spreading import spread

__all__ = ["connected", "spread"]
