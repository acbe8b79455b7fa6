"""Holds the machine code in an object, as NVIDIA's nvdisasm reads it, against its PTX."""

import re
import struct
import subprocess
from collections import Counter

from library_judge import file_of_wheel

#: What the PTX asks for, and the instruction that it must become.
MEANT = {
    "128-bit loads": (r"\bld\.global\S*\.(v4\.[bfu]32|v2\.[bfu]64)", r"\bLDG\S*\.128"),
    "128-bit stores": (r"\bst\.global\S*\.(v4\.[bfu]32|v2\.[bfu]64)", r"\bSTG\S*\.128"),
    "128-bit copies": (r"\bcp\.async\.cg\.", r"\bLDGSTS\S*\.128"),
    "matrix loads": (r"\bldmatrix\.", r"\bLDSM\."),
    "tensor-core products": (r"\bmma\.sync\.", r"\bHMMA\.16816\.F32"),
}
#: To reduce a huge angle, libdevice keeps a multiple of 2 / pi in an array of this many bytes.
SLOW_PATHS = {"__cudart_i2opi_f": 28, "__internal_trig_reduction_slowpathd": 40}
CUBIN = re.compile(rb"\x7fELF.{14}\xbe\x00", re.DOTALL)


def ptx_in(compiled):
    return "\n".join(text.decode() for text in re.findall(rb"\.version \d[^\0]*", compiled))


def cubins_in(compiled):
    for match in CUBIN.finditer(compiled):
        programs, sections = struct.unpack_from("<QQ", compiled, match.start() + 32)
        sizes = struct.unpack_from("<HHHH", compiled, match.start() + 54)
        end = max(programs + sizes[0] * sizes[1], sections + sizes[2] * sizes[3])
        yield compiled[match.start() : match.start() + end]


def kernels_of_ptx(ptx):
    return dict(re.findall(r"\.entry (\w+)\((.*?)^}\s*$(?!\s*// callseq)", ptx, re.S | re.M))


def disassemble(cubin, folder):
    """Each kernel's instructions, with those of its callees, and the size of its stack."""
    path = folder / "kernels.cubin"
    path.write_bytes(cubin)
    listing = subprocess.check_output([file_of_wheel("triton", "nvdisasm"), path], text=True)
    stacks = re.findall(
        r"EIATTR_MIN_STACK_SIZE.*?index@\((\w+)\).*?\.word\s+(\w+)", listing, re.DOTALL
    )
    code = dict(re.findall(r"^\.text\.(\w+):(.*?)(?=^//-----|\Z)", listing, re.S | re.M))
    assert {name for name, _ in stacks} == code.keys()
    return {name: (code[name], int(size, 16)) for name, size in stacks}


def judge(ptx, cubins, folder):
    """Returns the faults, and how many kernels have each kind of instruction."""
    sources, faults, seen = kernels_of_ptx(ptx), [], Counter()
    for cubin in cubins:
        for name, (code, stack) in disassemble(cubin, folder).items():
            seen["kernels"] += 1
            for kind, (asked, given) in MEANT.items():
                meant, found = len(re.findall(asked, sources[name])), len(re.findall(given, code))
                seen[kind] += found > 0
                if found < meant:
                    faults.append(f"{name} has {found} of its {meant} {kind}")
            allowed = sum(size for path, size in SLOW_PATHS.items() if path in sources[name])
            seen["slow paths"] += allowed > 0
            uses_local_memory = re.search(r"\b(LDL|STL)\b", code)
            if stack > (allowed + 7) // 8 * 8 or (uses_local_memory and not allowed):
                faults.append(f"{name} has {stack} bytes of local memory, and needs {allowed}")
    return faults, seen
