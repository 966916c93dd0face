"""The commands. Each imports the library inside its function, so `--help` is quick."""

from budwood.cli.commands import (
    adapt,
    bench,
    calibrate,
    curating,
    demo,
    editing,
    evaluate,
    export,
    info,
    learn,
    predict,
    serve,
    sharing,
    stream,
)

# In the order that `--help` lists them.
COMMANDS = (
    learn.learn,
    stream.stream,
    adapt.adapt,
    predict.predict,
    evaluate.evaluate,
    calibrate.calibrate,
    curating.suggest,
    curating.audit,
    curating.embed,
    info.info,
    info.history,
    editing.rename,
    editing.forget,
    editing.undo,
    editing.redo,
    sharing.pack,
    sharing.add,
    export.export,
    serve.serve,
    bench.bench,
    demo.demo,
)
