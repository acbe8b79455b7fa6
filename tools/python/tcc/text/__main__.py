"""Exports a Hugging Face language model as entry points over one key-value cache."""

import argparse
import shlex
import sys
from collections.abc import Sequence

from ..errors import Error


def main(words: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m tcc.text", description=__doc__)
    add = parser.add_argument
    add("model", metavar="MODEL", help="a name on Hugging Face, or a folder")
    add("-o", dest="folder", metavar="DIR", required=True, help="the folder to write")
    add("--context", type=int, metavar="N", help="positions in the cache (default: up to 2048)")
    add("--batch", type=int, metavar="B", default=1, help="sequences in a call (default: 1)")
    add("--dtype", choices=["float32", "bfloat16", "float16"], help="default: the model's own")
    add("--greedy", action="store_true", help="take the likeliest token, and leave sampling out")
    add("--logits", action="store_true", help="also return the logits")
    options = vars(parser.parse_args(words))
    try:
        from .exporting import export

        files = export(options.pop("model"), **options)
    except (Error, ImportError, OSError) as error:
        sys.exit(f"error: {error}")
    print(shlex.join(["tcc", *map(str, files), "-o", "llm.o"]))


if __name__ == "__main__":
    main()
