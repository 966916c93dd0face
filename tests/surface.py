"""What programs can rely on, as one line for each promise.

At a release, `python tests/surface.py > tests/released/VERSION.txt` records it.
"""

import dataclasses
import inspect
import io
import json
import tempfile
from contextlib import chdir, redirect_stdout, suppress
from pathlib import Path
from typing import get_args

import numpy as np
from PIL import Image
from typer.main import get_command

import budwood
import budwood.bench
from budwood.cli import main
from budwood.cli.app import app
from budwood.serve import Settings, create_app

# Of the classes that a user's method is handed or extends, the members that the manual names.
NAMED = {
    "Adapter": "name reach default_rank learning_rate has_rank own_statistics start restore",
    "Backbone": "layers",
    "Change": "stored",
    "Reader": "rank floats bits",
}
# Run in turn, for the fields of their JSON.
SESSION = """learn model data --backbone patches --task t
stream model data --task u
predict model data/a/0.png
evaluate model data
info model
rename model a c --task t
forget model --task u
undo model
pack model file --task t
add other file"""


def surface():
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        return {*_python(), *_commands(), *_json(), *_routes()}


def _python():
    for module in (budwood, budwood.bench):
        for name in module.__all__:
            path, value = f"{module.__name__}.{name}", getattr(module, name)
            yield path
            if not inspect.isclass(value):
                yield from _arguments(path, value)
            elif issubclass(value, Exception):
                yield from (f"{path} is a {base.__name__}" for base in value.__mro__[1:-2])
            else:
                yield from _members(path, value)


def _members(path, kind):
    if dataclasses.is_dataclass(kind):  # A result's fields are the command line's JSON too.
        yield from (f"{path}.{field.name}" for field in dataclasses.fields(kind))
    if kind.__module__ != "budwood.results" and kind.__name__ not in NAMED:
        yield from _arguments(path, kind)
    public = (name for name in vars(kind) if name[0] != "_" or name in ("__enter__", "__exit__"))
    for name in NAMED.get(kind.__name__, "").split() or public:
        if hasattr(kind, name) or name in kind.__annotations__:
            yield f"{path}.{name}"
        if inspect.isroutine(member := getattr(kind, name, None)):
            yield from _arguments(f"{path}.{name}", member)
    yield f"{path} leaves to subclasses {sorted(getattr(kind, '__abstractmethods__', ()))}"


def _arguments(path, function):
    """A caller may count on each one's name and place, and on being asked for no more."""
    parameters = list(inspect.signature(function).parameters.values())
    for place, each in enumerate(parameters):
        yield f"{path}({each.name}=)"
        if each.kind is each.POSITIONAL_OR_KEYWORD:
            yield f"{path}({each.name}=) is argument {place}"
    required = [each.name for each in parameters if each.default is each.empty]
    yield from _at_most(f"{path}()", required, [each.name for each in parameters])


def _at_most(path, required, every):
    """Lines that survive when something required becomes optional, but not the reverse."""
    yield from (f"{path} does without {name}" for name in every if name not in required)
    yield from (f"{path} requires at most {count}" for count in range(len(required), 5))


def _commands():
    for name, command in get_command(app).commands.items():
        path = f"budwood {name}"
        arguments = [each for each in command.params if each.param_type_name == "argument"]
        yield from (f"{path} argument {place}" for place in range(len(arguments)))
        for each in (each for each in command.params if each not in arguments):
            for flag in (*each.opts, *each.secondary_opts):
                yield f"{path} {flag}" + ("" if each.is_flag else " VALUE")
                yield from (f"{path} {flag} {c}" for c in _choices(each))
        required = [each.name for each in command.params if each.required]
        yield from _at_most(path, required, [])


def _choices(option):
    return [c for c in get_args(option.type_descriptor.annotation) if isinstance(c, str)]


def _json():
    pixels = np.random.default_rng(0).integers(256, size=(4, 8, 8), dtype=np.uint8)
    for number, label in enumerate("abab"):
        Path("data", label).mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels[number]).save(f"data/{label}/{number}.png")
    for words in map(str.split, SESSION.splitlines()):
        with redirect_stdout(io.StringIO()) as out, suppress(SystemExit):
            main([*words, "--json"])
        yield from (f"budwood {words[0]} prints .{name}" for name in json.loads(out.getvalue()))


def _routes():
    settings = Settings(host="127.0.0.1", upload_bytes=10**6, queue=1, teach=True)
    api = create_app("model", settings, "cpu").openapi()
    for url, methods in api["paths"].items():
        for method, operation in methods.items():
            yield (path := f"{method.upper()} {url}")
            yield from (f"{path} ?{each['name']}" for each in operation.get("parameters", ()))
            bodies = {"takes": operation.get("requestBody", {})}
            bodies |= {f"answers {code}": body for code, body in operation["responses"].items()}
            for what, body in bodies.items():
                for content in body.get("content", {}).values():
                    yield from _fields(api, f"{path} {what} ", content["schema"])


def _fields(api, path, schema):
    if "$ref" in schema:
        schema = api["components"]["schemas"][schema["$ref"].rpartition("/")[2]]
    for inner in (*schema.get("anyOf", ()), *([schema["items"]] if "items" in schema else ())):
        yield from _fields(api, path, inner)
    for name, inner in schema.get("properties", {}).items():
        yield f"{path}.{name}"
        yield from _fields(api, f"{path}.{name}", inner)


if __name__ == "__main__":
    print(*sorted(surface()), sep="\n")
