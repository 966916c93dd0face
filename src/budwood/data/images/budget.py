"""One budget of pixels for every thread that decodes, since a small file may hold a vast image."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

from PIL import Image

# glibc keeps a freed block of up to 32 MB for the thread that had it, so that each thread would
# go on holding the vastest image that it ever decoded. A larger block goes back to the system.
Image.core.set_block_size(max(Image.core.get_block_size(), 64 * 2**20))


class Budget:
    def __init__(self, total: int) -> None:
        self._free = total
        # Over half, so that vast images go one at a time, and under all, so that small ones pass.
        self._largest_share = total * 2 // 3
        self._returned = threading.Condition()

    @contextmanager
    def share(self, wanted: int) -> Iterator[None]:
        """Waits until that much is free."""
        amount = min(wanted, self._largest_share)
        with self._returned:
            self._returned.wait_for(lambda: amount <= self._free)
            self._free -= amount
        try:
            yield
        finally:
            with self._returned:
                self._free += amount
                self._returned.notify_all()
