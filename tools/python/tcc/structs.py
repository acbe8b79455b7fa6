"""The structs of tcc/runtime.h."""

import ctypes
import enum
from ctypes import POINTER, c_char_p, c_double, c_int, c_int64, c_size_t, c_uint64, c_void_p


class Backend(enum.IntEnum):
    """Of tcc_backend."""

    CUDA, SIM, CPU = 1, 2, 4


class PortInfo(ctypes.Structure):
    _fields_ = (
        ("struct_size", c_size_t),
        ("name", c_char_p),
        ("aliases", POINTER(c_char_p)),
        *((name, c_int) for name in ("alias_count", "role", "dtype", "rank", "flags")),
        ("primal", c_int),
        ("position", c_int),
    )


class EntryInfo(ctypes.Structure):
    _fields_ = (
        ("struct_size", c_size_t),
        ("name", c_char_p),
        *((name, c_int) for name in ("argument_count", "step_count", "kind", "primary")),
    )


class MemoryInfo(ctypes.Structure):
    _fields_ = (("struct_size", c_size_t), ("workspace_bytes", c_size_t), ("saved_bytes", c_size_t))


class Options(ctypes.Structure):
    _fields_ = (
        ("struct_size", c_size_t),
        ("device", c_void_p),
        ("share_state", c_void_p),
        ("flags", c_uint64),
        ("group", c_void_p),
        ("threads", c_int64),
    )


class GroupOptions(ctypes.Structure):
    _fields_ = (
        ("struct_size", c_size_t),
        ("device", c_void_p),
        ("rank", c_int),
        ("size", c_int),
        ("address", c_char_p),
        ("timeout_seconds", c_double),
        ("nccl_communicator", c_void_p),
    )
