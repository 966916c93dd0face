"""The packages that only some commands need."""

from importlib.util import find_spec

from budwood.errors import BudwoodError

MODULES = {
    "bench": ("matplotlib", "tensorboardX"),
    "demo": ("skimage", "sklearn"),
    "export": ("onnx", "onnxruntime", "onnxscript"),
    "ray": ("ray", "pandas"),
    "serve": ("fastapi", "python_multipart", "uvicorn"),
    "video": ("av", "cv2"),
}


def has_extra(extra: str) -> bool:
    return all(map(find_spec, MODULES[extra]))


def require_extra(extra: str) -> None:
    if not has_extra(extra):
        raise BudwoodError(
            f"This needs budwood's `{extra}` extra. Install it with: pip install 'budwood[{extra}]'"
        )
