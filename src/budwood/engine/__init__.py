"""A model as one ONNX graph, which serves the export, quick starts and the server.

Nothing here restates the method. Each step of it is traced once from the code that torch runs,
with whatever was learned as its inputs. Linking these pieces to a revision's tensors needs no
torch, so a lesson costs no new trace, and the cache holds nothing that was learned.
"""
