"""The packages that only some commands need."""

from importlib.util import find_spec

from budwood.errors import BudwoodError

MODULES = {
    "bench": ("matplotlib",),
    "demo": ("skimage", "sklearn"),
    "export": ("onnx", "onnxscript"),
    "ray": ("ray",),
    "serve": ("fastapi", "python_multipart", "uvicorn"),
}


def require_extra(extra: str) -> None:
    if not all(map(find_spec, MODULES[extra])):
        raise BudwoodError(
            f"This needs budwood's `{extra}` extra. Install it with: pip install 'budwood[{extra}]'"
        )
