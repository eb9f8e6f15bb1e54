"""spillway.h in ctypes' terms, less the hooks for MPI. `./dev abi` generates this file."""

import enum
from ctypes import CFUNCTYPE, POINTER, Structure, c_bool, c_char, c_double, c_int
from ctypes import c_char_p as string
from ctypes import c_int64 as i64
from ctypes import c_size_t as size_t
from ctypes import c_uint32 as u32
from ctypes import c_uint64 as u64
from ctypes import c_void_p as handle
from typing import Any

MAX_RANK = 32


class Status(enum.IntEnum):
    OK = 0
    ARGUMENT = 1
    SOURCE = 2
    FILE = 3
    NO_DEVICE = 4
    DEVICE_MEMORY = 5
    HOST_MEMORY = 6
    DEVICE = 7
    CANCELLED = 8
    DECLARATION = 9


class Caller(enum.IntEnum):
    C = 0
    PYTHON = 1
    COMMAND = 2


class Type(enum.IntEnum):
    NONE = 0
    INT8 = 1
    UINT8 = 2
    INT16 = 3
    UINT16 = 4
    INT32 = 5
    UINT32 = 6
    INT64 = 7
    UINT64 = 8
    FLOAT16 = 9
    FLOAT32 = 10
    FLOAT64 = 11
    BOOL = 12
    COMPLEX64 = 13
    COMPLEX128 = 14
    STRUCT = 15


class DeviceType(enum.IntEnum):
    GPU = 0
    CPU = 1
    OTHER = 2


class Svm(enum.IntEnum):
    NONE = 0
    COARSE = 1
    FINE_BUFFER = 2
    FINE_SYSTEM = 3


class DeviceInfo(Structure):
    _fields_ = (
        ("id", c_char * 24),
        ("name", c_char * 128),
        ("platform", c_char * 128),
        ("version", c_char * 128),
        ("driver", c_char * 64),
        ("type", c_int),
        ("svm", c_int),
        ("global_bytes", u64),
        ("max_alloc_bytes", u64),
        ("local_bytes", u64),
        ("constant_bytes", u64),
        ("max_group_size", u64),
        ("compute_units", u32),
        ("address_bits", u32),
        ("unified_memory", c_bool),
        ("doubles", c_bool),
        ("device_enqueue", c_bool),
        ("uses_host_memory", c_bool),
        ("max_local_size", u64 * 3),
        ("max_groups", u64 * 3),
        ("granule_bytes", u64),
    )


class Finding(Structure):
    _fields_ = (
        ("topic", string),
        ("message", string),
        ("fix", string),
    )


FoundCallback = CFUNCTYPE(c_bool, handle, POINTER(Finding))


class DoctorOptions(Structure):
    _fields_ = (
        ("size", size_t),
        ("timeout_seconds", c_double),
        ("expect_gpu", c_bool),
        ("user", handle),
        ("found", FoundCallback),
    )


class Basis(enum.IntEnum):
    UNKNOWN = 0
    CLAIMED = 1
    INFERRED = 2
    MEASURED = 3


class Figure(Structure):
    _fields_ = (
        ("value", u64),
        ("basis", c_int),
    )


class TransferRates(Structure):
    _fields_ = (
        ("up", Figure),
        ("down", Figure),
        ("both", Figure),
    )


class ProbePoint(Structure):
    _fields_ = (
        ("allocated_bytes", u64),
        ("bytes_per_second", u64),
    )


class Probe(Structure):
    _fields_ = (
        ("device", POINTER(DeviceInfo)),
        ("free_bytes", Figure),
        ("limit_bytes", u64),
        ("refused", c_bool),
        ("largest_block_bytes", Figure),
        ("allocatable_bytes", Figure),
        ("resident_bytes", Figure),
        ("overcommits", Figure),
        ("corrupt_bytes", Figure),
        ("system_fall_bytes", Figure),
        ("process_growth_bytes", Figure),
        ("unowned_bytes", Figure),
        ("pinned", TransferRates),
        ("ordinary", TransferRates),
        ("point_count", size_t),
        ("points", POINTER(ProbePoint)),
    )


ProbeCallback = CFUNCTYPE(c_bool, handle, POINTER(Probe))


class ProbeOptions(Structure):
    _fields_ = (
        ("size", size_t),
        ("device", string),
        ("limit_bytes", u64),
        ("user", handle),
        ("progress", ProbeCallback),
    )


class Report(Structure):
    _fields_ = (
        ("device", POINTER(DeviceInfo)),
        ("launches_recorded", u64),
        ("launches_done", c_double),
        ("passes", u64),
        ("tiles", u64),
        ("budget_bytes", u64),
        ("peak_device_bytes", u64),
        ("bytes_to_device", u64),
        ("bytes_from_device", u64),
        ("seconds", c_double),
        ("planning_seconds", c_double),
        ("kernels_compiled", u64),
        ("kernels_from_cache", u64),
        ("sampling", c_bool),
    )


class DeviceReport(Structure):
    _fields_ = (
        ("device", POINTER(DeviceInfo)),
        ("launches", c_double),
        ("tiles", u64),
        ("budget_bytes", u64),
        ("peak_device_bytes", u64),
        ("bytes_to_device", u64),
        ("bytes_from_device", u64),
        ("failed", c_bool),
    )


class PassEnd(Structure):
    _fields_ = (
        ("launch", u64),
        ("kernel", string),
        ("reason", string),
    )


class Activity(enum.IntEnum):
    UPLOAD = 0
    KERNEL = 1
    DOWNLOAD = 2
    COPY = 3


class TraceEvent(Structure):
    _fields_ = (
        ("activity", c_int),
        ("name", string),
        ("launch", u64),
        ("bytes", u64),
        ("start", c_double),
        ("end", c_double),
        ("device", size_t),
    )


NoteCallback = CFUNCTYPE(None, handle, string)
ProgressCallback = CFUNCTYPE(c_bool, handle, POINTER(Report))
TraceCallback = CFUNCTYPE(None, handle, POINTER(TraceEvent))


class Options(Structure):
    _fields_ = (
        ("size", size_t),
        ("device", string),
        ("memory", u64),
        ("host_memory", u64),
        ("user", handle),
        ("note", NoteCallback),
        ("progress", ProgressCallback),
        ("trace", TraceCallback),
    )


class Place(enum.IntEnum):
    UNUSED = 0
    DEVICE = 1
    STREAMED = 2
    HOST = 3


class Backing(enum.IntEnum):
    NONE = 0
    FILE = 1
    MEMORY = 2
    PINNED = 3
    SCRATCH = 4


class Assurance(enum.IntEnum):
    PROVED = 0
    INFERRED = 1
    WHOLE = 2
    SAMPLED = 3
    TRUSTED = 4


class ArrayInfo(Structure):
    _fields_ = (
        ("type", c_int),
        ("item_bytes", size_t),
        ("rank", size_t),
        ("shape", u64 * 32),
        ("items", u64),
        ("bytes", u64),
        ("place", c_int),
        ("backing", c_int),
        ("resident_bytes", u64),
        ("bytes_to_device", u64),
        ("bytes_from_device", u64),
        ("traffic_unknown", c_bool),
        ("access", c_int),
        ("written", c_bool),
    )


class Format(enum.IntEnum):
    BY_NAME = 0
    NPY = 1
    RAW = 2


class LoadOptions(Structure):
    _fields_ = (
        ("size", size_t),
        ("format", c_int),
        ("type", c_int),
        ("cast", c_bool),
        ("convert_on_demand", c_bool),
        ("offset", u64),
        ("big_endian", c_bool),
    )


ReadCallback = CFUNCTYPE(c_bool, handle, POINTER(u64), POINTER(u64), handle, POINTER(string))
WriteCallback = CFUNCTYPE(c_bool, handle, POINTER(u64), POINTER(u64), handle, POINTER(string))
CloseCallback = CFUNCTYPE(None, handle)


class Store(Structure):
    _fields_ = (
        ("size", size_t),
        ("name", string),
        ("type", c_int),
        ("rank", size_t),
        ("shape", POINTER(u64)),
        ("chunk_shape", POINTER(u64)),
        ("is_thread_safe", c_bool),
        ("user", handle),
        ("read", ReadCallback),
        ("write", WriteCallback),
        ("close", CloseCallback),
    )


class Access(enum.IntEnum):
    READ = 0
    WRITE = 1
    OVERWRITE = 2


class Output(Structure):
    _fields_ = (
        ("array", handle),
        ("path", string),
        ("format", c_int),
    )


NameCallback = CFUNCTYPE(None, handle, string)
SourceCallback = CFUNCTYPE(None, handle, string, string)


class KernelOptions(Structure):
    _fields_ = (
        ("size", size_t),
        ("source", string),
        ("access", string),
        ("defines", POINTER(string)),
        ("include_dirs", POINTER(string)),
        ("compiler_flags", string),
        ("trust", c_bool),
        ("user", handle),
        ("found", NameCallback),
        ("read", SourceCallback),
    )


class ParameterKind(enum.IntEnum):
    SCALAR = 0
    ARRAY = 1
    LOCAL = 2


class Parameter(Structure):
    _fields_ = (
        ("name", string),
        ("type_name", string),
        ("kind", c_int),
        ("type", c_int),
        ("width", size_t),
        ("element_bytes", size_t),
        ("written", c_bool),
        ("cut", c_bool),
        ("optional", c_bool),
    )


class Signature(Structure):
    _fields_ = (
        ("name", string),
        ("parameter_count", size_t),
        ("parameters", POINTER(POINTER(Parameter))),
        ("keeps_state", c_bool),
    )


class LaunchOptions(Structure):
    _fields_ = (
        ("size", size_t),
        ("dimensions", size_t),
        ("global_size", u64 * 3),
        ("local_size", u64 * 3),
        ("shared_bytes", u64),
        ("pad", c_bool),
        ("allow_narrow_indices", c_bool),
    )


class DryOptions(Structure):
    _fields_ = (
        ("size", size_t),
        ("skip_sample", c_bool),
        ("recorded", POINTER(POINTER(DeviceInfo))),
        ("recorded_size", size_t),
    )


class KernelPlan(Structure):
    _fields_ = (
        ("name", string),
        ("dimensions", size_t),
        ("cut", size_t),
        ("global_size", u64 * 3),
        ("local_size", u64 * 3),
        ("groups", u64 * 3),
        ("local_reason", string),
        ("local_bytes", Figure),
        ("resident_groups", Figure),
        ("resident_limit", string),
    )


class PlanPart(Structure):
    _fields_ = (
        ("name", string),
        ("meaning", string),
        ("seconds", c_double),
    )


class Plan(Structure):
    _fields_ = (
        ("kernel_count", size_t),
        ("kernels", POINTER(POINTER(KernelPlan))),
        ("launches_a_pass", u64),
        ("basis", c_int),
        ("seconds", c_double),
        ("kernel_seconds", c_double),
        ("bus_seconds", c_double),
        ("host_seconds", c_double),
        ("bus_is_limit", c_bool),
        ("cpu_seconds", c_double),
        ("part_count", size_t),
        ("parts", POINTER(PlanPart)),
    )


class Operand(Structure):
    _fields_ = (
        ("name", string),
        ("array", handle),
        ("type", c_int),
        ("value", handle),
    )


class View(Structure):
    _fields_ = (
        ("first", u64),
        ("rank", size_t),
        ("shape", POINTER(u64)),
    )


class Formula(Structure):
    _fields_ = (
        ("size", size_t),
        ("expression", string),
        ("operands", POINTER(Operand)),
        ("operand_count", size_t),
        ("type", c_int),
        ("count", u64),
        ("origin", u64),
        ("lanes", u64),
        ("into", handle),
        ("views", POINTER(View)),
        ("axes", POINTER(i64)),
        ("axis_count", size_t),
        ("keepdims", c_bool),
        ("result_type", c_int),
    )


class Reduction(enum.IntEnum):
    SUM = 0
    MEAN = 1
    MIN = 2
    MAX = 3
    ARGMIN = 4
    ARGMAX = 5
    VAR = 6
    STD = 7


class Sharing(enum.IntEnum):
    BEST = 0
    FINE = 1
    COARSE = 2
    EMULATED = 3


LookupCallback = CFUNCTYPE(c_bool, handle, string, POINTER(i64))


# The type of each function's result, and then those of its parameters.
PROTOTYPES: dict[str, tuple[Any, ...]] = {
    "spw_error_message": (string,),
    "spw_set_caller": (c_int, c_int),
    "spw_version": (string,),
    "spw_type_name": (string, c_int),
    "spw_device_list_create": (c_int, POINTER(handle)),
    "spw_device_list_destroy": (None, handle),
    "spw_device_list_get": (POINTER(DeviceInfo), handle, size_t),
    "spw_device_list_remarks": (string, handle),
    "spw_doctor": (c_int, POINTER(DoctorOptions)),
    "spw_probe_create": (c_int, POINTER(ProbeOptions), POINTER(POINTER(Probe))),
    "spw_probe_destroy": (None, POINTER(Probe)),
    "spw_context_create": (c_int, POINTER(Options), POINTER(handle)),
    "spw_context_destroy": (None, handle),
    "spw_context_report": (POINTER(Report), handle),
    "spw_context_device_report": (POINTER(DeviceReport), handle, size_t),
    "spw_context_pass_end": (POINTER(PassEnd), handle, size_t),
    "spw_finish": (c_int, handle),
    "spw_array_create": (c_int, handle, c_int, size_t, POINTER(u64), POINTER(handle)),
    "spw_array_like": (c_int, handle, POINTER(handle)),
    "spw_array_wrap": (c_int, handle, handle, c_int, size_t, POINTER(u64), POINTER(handle)),
    "spw_array_load": (c_int, handle, string, POINTER(LoadOptions), POINTER(handle)),
    "spw_array_open": (c_int, handle, POINTER(Store), POINTER(handle)),
    "spw_array_destroy": (c_int, handle),
    "spw_array_discard": (c_int, handle),
    "spw_array_prefetch": (c_int, handle),
    "spw_array_description": (POINTER(ArrayInfo), handle),
    "spw_array_acquire": (c_int, handle, c_int, POINTER(handle)),
    "spw_array_release": (c_int, handle),
    "spw_array_read": (c_int, handle, u64, u64, handle),
    "spw_array_write": (c_int, handle, u64, u64, handle),
    "spw_arrays_save": (c_int, POINTER(Output), size_t),
    "spw_array_save": (c_int, handle, string),
    "spw_snapshot_create": (c_int, POINTER(Output), POINTER(handle)),
    "spw_snapshot_create_in": (c_int, handle, POINTER(Store), POINTER(handle)),
    "spw_snapshot_add": (c_int, handle, POINTER(Output)),
    "spw_snapshot_save": (c_int, handle),
    "spw_kernel_load": (c_int, handle, string, string, POINTER(KernelOptions), POINTER(handle)),
    "spw_kernel_destroy": (None, handle),
    "spw_kernel_signature": (POINTER(Signature), handle),
    "spw_bind_array": (c_int, handle, string, handle),
    "spw_bind_int": (c_int, handle, string, i64),
    "spw_bind_uint": (c_int, handle, string, u64),
    "spw_bind_float": (c_int, handle, string, c_double),
    "spw_bind_bytes": (c_int, handle, string, handle, size_t),
    "spw_bind_local": (c_int, handle, string, u64),
    "spw_array_for": (c_int, handle, string, POINTER(LaunchOptions), POINTER(handle)),
    "spw_launch": (c_int, handle, POINTER(LaunchOptions)),
    "spw_verify": (c_int, handle, POINTER(LaunchOptions)),
    "spw_least_budget": (c_int, handle, POINTER(LaunchOptions), c_bool, POINTER(u64)),
    "spw_infer": (c_int, handle, POINTER(LaunchOptions), POINTER(string)),
    "spw_context_create_dry": (c_int, POINTER(Options), POINTER(DryOptions), POINTER(handle)),
    "spw_context_plan": (POINTER(Plan), handle),
    "spw_map": (c_int, handle, POINTER(Formula), POINTER(handle)),
    "spw_reduce": (c_int, handle, c_int, POINTER(Formula), POINTER(handle)),
    "spw_region_create": (c_int, handle, u64, c_int, POINTER(handle)),
    "spw_region_destroy": (c_int, handle),
    "spw_region_sharing": (c_int, handle),
    "spw_region_acquire": (c_int, handle, c_int, POINTER(handle)),
    "spw_region_release": (c_int, handle),
    "spw_region_allocate": (c_int, handle, size_t, POINTER(handle)),
    "spw_bind_region": (c_int, handle, string, handle),
    "spw_evaluate": (c_int, string, LookupCallback, handle, POINTER(i64), POINTER(c_bool)),
}
