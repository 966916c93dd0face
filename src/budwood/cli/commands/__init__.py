"""One module per command. Each imports the library inside its function, so `--help` is quick."""

from budwood.cli.commands import demo, evaluate, forget, info, learn, predict, rename, stream, undo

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
    demo.demo,
)
