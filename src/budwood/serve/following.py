"""The revision to answer from."""

import logging

from budwood.errors import BudwoodError
from budwood.model.method import Opened
from budwood.model.repository import Repository

log = logging.getLogger("uvicorn.error")


class Follower:
    """The folder's current revision or, while that cannot be loaded, the last one that could."""

    def __init__(self, repository: Repository) -> None:
        self._repository = repository
        self._last = repository.read()
        self.fault: str | None = None

    def latest(self) -> Opened:
        try:
            self._last = opened = self._repository.read()
        except (BudwoodError, OSError) as error:
            if self.fault != str(error):
                log.warning("Still answering from the last good revision. %s", error)
            self.fault = str(error)
            return self._last
        self.fault = None
        return opened
