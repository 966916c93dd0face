"""One module per command. Each imports the library inside its function, so `--help` is quick."""

from budwood.cli.commands import (
    add,
    bench,
    demo,
    evaluate,
    export,
    forget,
    info,
    learn,
    pack,
    predict,
    rename,
    serve,
    stream,
    undo,
)

# In the order that `--help` lists them.
COMMANDS = (
    learn.learn,
    stream.stream,
    predict.predict,
    evaluate.evaluate,
    info.info,
    rename.rename,
    forget.forget,
    undo.undo,
    pack.pack,
    add.add,
    export.export,
    serve.serve,
    bench.bench,
    demo.demo,
)
