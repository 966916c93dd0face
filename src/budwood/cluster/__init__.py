"""Work spread over the machines of a Ray cluster. Ray is imported only when one is used."""

from budwood.cluster.connection import connected
from budwood.cluster.pipeline import cpus_per_gpu, gathered, mapped
from budwood.cluster.spreading import spread

__all__ = ["connected", "cpus_per_gpu", "gathered", "mapped", "spread"]
