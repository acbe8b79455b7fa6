"""past_limit.py MODEL LIMIT OUT: copies a model with an input x, and breaks one limit."""

import json
import sys
import zipfile

from archives import PROGRAM, pack, unpack


def edited(change):
    def edit(text):
        program = json.loads(text)
        change(program["graph_module"]["graph"])
        return json.dumps(program)

    return edit


def with_sizes(*sizes):
    def resize(graph):
        x = graph["tensor_values"]["x"]
        x["sizes"], x["strides"] = sizes, [{"as_int": 1}] * len(sizes)

    return edited(resize)


def expression(text):
    return {"as_expr": {"expr_str": text}}


EDITS = {
    "bytes": lambda text: text + b" " * 2**27,
    "values": lambda text: "[" + "0," * 6_000_000 + "0]",
    "depth": lambda text: "[" * 10**6,
    "nodes": edited(lambda graph: graph["nodes"].extend([{}] * 200_000)),
    "rank": with_sizes(*[{"as_int": 1}] * 65),
    "parentheses": with_sizes(expression("(" * 10**5 + "1" + ")" * 10**5)),
    "factors": with_sizes(expression("Abs(" * 30 + "Symbol('u0')" + " - 1)" * 30)),
    "elements": with_sizes({"as_int": 2**62}),
}

model, limit, out = sys.argv[1:]
files = unpack(model)
files[PROGRAM] = EDITS[limit](files[PROGRAM])
pack(out, files, compression=zipfile.ZIP_DEFLATED)
