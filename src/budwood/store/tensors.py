"""A safetensors file named by its content. torch is imported late, so that `info` is quick."""

import hashlib
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from pydantic import BaseModel, Field, PrivateAttr, ValidationInfo, model_validator

from budwood import atomic
from budwood.errors import ModelError

if TYPE_CHECKING:
    from numpy.typing import NDArray
    from torch import Tensor


class TensorFile(BaseModel, extra="forbid"):
    """Held in memory until it is saved. Either way, tensors come from the same bytes."""

    sha256: str = Field(pattern="^[0-9a-f]{64}$")  # so no name can point outside the folder
    size: int = Field(ge=0)
    _source: bytes | Path = PrivateAttr()

    @classmethod
    def of(cls, tensors: "Mapping[str, Tensor]") -> Self:
        from safetensors.torch import save

        plain = {name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}
        content = save(plain)
        file = cls(sha256=hashlib.sha256(content).hexdigest(), size=len(content))
        file._source = content
        return file

    @model_validator(mode="after")
    def _locate(self, info: ValidationInfo) -> Self:
        if isinstance(info.context, Path):
            self._source = info.context / self.name
        return self

    @property
    def name(self) -> str:
        return f"{self.sha256}.safetensors"

    def load(self, check: Callable[..., None] | None = None) -> "dict[str, Tensor]":
        """`check` is given the tensors, and raises a ValueError if they will not do."""
        from safetensors.torch import load

        return self._loaded(load, check)

    def arrays(self, check: Callable[..., None] | None = None) -> "dict[str, NDArray[Any]]":
        """As `load`, without torch."""
        from safetensors.numpy import load

        return self._loaded(load, check)

    def _loaded(
        self, load: Callable[[bytes], dict[str, Any]], check: Callable[..., None] | None
    ) -> dict[str, Any]:
        from safetensors import SafetensorError

        try:
            tensors = load(self.read())
        # safetensors passes types that torch lacks, and empty tensors of any shape.
        except (SafetensorError, KeyError, RuntimeError, TypeError, ValueError) as error:
            raise ModelError(f"The model is damaged: {self.name} is no tensor file.") from error
        try:
            if check:
                check(tensors)
        except ValueError as error:
            raise ModelError(f"The model is damaged: in {self.name}, {error}.") from error
        return tensors

    def in_memory(self) -> Self:
        """A copy that can still be loaded after a later revision has pruned the file."""
        twin = self.model_copy()
        twin._source = self.read()
        return twin

    def read(self) -> bytes:
        if isinstance(source := self._source, bytes):
            return source
        try:
            # Before reading, as a link may lead to a pipe, a device or something vast.
            if source.stat().st_size != self.size or not source.is_file():
                raise ModelError(f"The model is damaged: {source} is not of its stated size.")
            content = source.read_bytes()
        except OSError as error:
            raise ModelError(f"The model is damaged: {source}: {error.strerror}.") from error
        if hashlib.sha256(content).hexdigest() != self.sha256:
            raise ModelError(f"The model is damaged: {source} does not match its checksum.")
        return content

    def save(self, folder: Path) -> None:
        path = folder / self.name
        if path != self._source and not _holds(path, content := self.read()):
            atomic.write(path, content)
        self._source = path


def _holds(path: Path, content: bytes) -> bool:
    """A file of the right name may have been damaged since it was written."""
    return path.is_file() and path.stat().st_size == len(content) and path.read_bytes() == content
