"""Prediction without torch, from what an earlier run prepared and cached.

Nothing here restates the method. Networks are traced to ONNX, once for each backbone. Routers and
heads change with every lesson and would take seconds each to trace, so they are recorded instead.
"""
