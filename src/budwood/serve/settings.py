"""What the server is told, and the combinations that it refuses."""

import re
from dataclasses import dataclass, field
from ipaddress import IPv4Address, IPv6Address, ip_address

from budwood.errors import BudwoodError

UPLOADS_IN_A_LESSON = 10  # A lesson may be this many times the size of one upload.


@dataclass(frozen=True)
class Settings:
    host: str
    upload_bytes: int
    queue: int  # predictions that may be under way, from their first byte to their answer
    teach: bool = False
    token: str | None = field(default=None, repr=False)
    allowed_hosts: tuple[str, ...] = ()
    fast: bool = False

    def __post_init__(self) -> None:
        if self.token is not None and not re.fullmatch("[!-~]+", self.token):
            raise BudwoodError("The token must be ASCII letters, digits or signs, with no spaces.")
        for name in self.allowed_hosts:
            if not re.fullmatch(r"[\w.-]+", name, re.ASCII):
                raise BudwoodError(f"'{name}' is no host name. Give it with no scheme or port.")
        if self.teach and self.is_exposed and not self.token:
            raise BudwoodError(
                "Other machines could reach this server, so --teach needs a token. "
                "Set BUDWOOD_TOKEN to a long secret, or give --token."
            )

    @property
    def lesson_bytes(self) -> int:
        return UPLOADS_IN_A_LESSON * self.upload_bytes

    @property
    def is_exposed(self) -> bool:
        """A further name counts too: it leads here through a proxy."""
        return not is_loopback(self.host) or bool(self.allowed_hosts)

    def answers_to(self, name: str) -> bool:
        """A stranger's name can be made to lead here (DNS rebinding), but a number cannot."""
        ours = {host.lower() for host in (self.host, *self.allowed_hosts)}
        return name in ours or is_loopback(name) or (self.is_exposed and bool(_numeric(name)))


def is_loopback(host: str) -> bool:
    address = _numeric(host)
    return address.is_loopback if address else host.lower() == "localhost"


def _numeric(host: str) -> IPv4Address | IPv6Address | None:
    try:
        return ip_address(host)
    except ValueError:
        return None
