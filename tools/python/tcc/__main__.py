"""The command `tcc` of a Python environment."""

import os
import sys

from .errors import Error
from .installation import compiler


def main() -> None:
    try:
        program = str(compiler())
    except Error as error:
        sys.exit(f"tcc: error: {error}")
    os.execv(program, [program, *sys.argv[1:]])


if __name__ == "__main__":
    main()
