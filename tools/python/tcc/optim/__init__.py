"""Traces an optimizer's step into a file, and moves its state. See docs/optimizers.md.

The step runs on stand-ins for the parameters, with symbols for its numbers (`modes`, `numbers`).
`exploring` repeats that for each way through its branches, and for each form that its state takes
(`structure`). `updates` joins the ways into one function for each kind of parameter.
"""
