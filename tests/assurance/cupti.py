"""A GPU's hardware counters, summed over calls, from the range profiler of the CUPTI library that torch brings.

Nsight Compute reads the same counters, but it stops at every kernel and would take hours over all schemes.
"""

import ctypes
import functools
from ctypes import c_char_p, c_double, c_int, c_size_t, c_uint8, c_uint16, c_uint32, c_void_p, create_string_buffer

import torch

RANGE_PROFILER, USER_RANGE, USER_REPLAY = c_int(0), c_int(2), c_int(3)


@functools.cache
def library():
    return ctypes.CDLL(f"libcupti.so.{torch.version.cuda.partition('.')[0]}")


def call(function, *values):
    """Every function takes a struct of its size, a null pointer and these values. Returns the last as it was left."""
    values = [ctypes.cast(value, c_void_p) if isinstance(value, ctypes.Array) else value for value in values]
    fields = [(f"field{i}", type(value)) for i, value in enumerate([c_size_t(), c_void_p(), *values])]
    struct, (last, kind) = type("Parameters", (ctypes.Structure,), {"_fields_": fields}), fields[-1]
    parameters = struct(getattr(struct, last).offset + ctypes.sizeof(kind), None, *values)
    if status := getattr(library(), f"cupti{function}")(ctypes.byref(parameters)):
        reason = c_char_p()
        library().cuptiGetResultString(status, ctypes.byref(reason))
        raise RuntimeError(f"cupti{function}: {reason.value.decode()}")
    return getattr(parameters, last)


def sized(buffer):
    return c_size_t(len(buffer)), buffer


class Counters:
    def __init__(self, names):
        self.names = names
        self.metrics = (c_char_p * len(names))(*(name.encode() for name in names)), c_size_t(len(names))
        torch.cuda.synchronize()  # makes the context
        call("ProfilerInitialize")
        chip = c_char_p(call("DeviceGetChipName", c_size_t(torch.cuda.current_device()), c_char_p()))
        self.host = c_void_p(call("ProfilerHostInitialize", RANGE_PROFILER, chip, c_void_p(), c_void_p()))
        call("ProfilerHostConfigAddMetrics", self.host, *self.metrics)
        self.config = create_string_buffer(call("ProfilerHostGetConfigImageSize", self.host, c_size_t()))
        call("ProfilerHostGetConfigImage", self.host, *sized(self.config))

    def of(self, runs):
        """The counts of each function. All of them are called again for as many passes as the counters need."""
        context, ranges = c_void_p(), c_size_t(len(runs))
        ctypes.CDLL("libcuda.so.1").cuCtxGetCurrent(ctypes.byref(context))
        profiler = c_void_p(call("RangeProfilerEnable", context, c_void_p()))
        try:
            size = call(
                "RangeProfilerGetCounterDataSize", profiler, *self.metrics, ranges, c_uint32(len(runs)), c_size_t()
            )
            data = create_string_buffer(size)
            call("RangeProfilerCounterDataImageInitialize", profiler, *sized(data))
            levels, first_pass = (c_uint16(1), c_uint16(1)), (c_size_t(0), c_uint16(1))
            mode = USER_RANGE, USER_REPLAY, ranges, *levels, *first_pass
            call("RangeProfilerSetConfig", profiler, *sized(self.config), *sized(data), *mode)
            while not self._one_pass(profiler, runs):
                pass
            assert call("RangeProfilerDecodeData", profiler, c_size_t()) == 0, "ranges were dropped"
        finally:
            call("RangeProfilerDisable", profiler)
        return [self._read(data, index) for index in range(len(runs))]

    def _one_pass(self, profiler, runs):
        """Whether it was the last."""
        call("RangeProfilerStart", profiler)
        for index, run in enumerate(runs):
            call("RangeProfilerPushRange", profiler, c_char_p(b"%d" % index))
            run()
            call("RangeProfilerPopRange", profiler)
        return call("RangeProfilerStop", profiler, c_size_t(), c_size_t(), c_uint8())

    def _read(self, data, index):
        place, values = (data, c_size_t(len(data)), c_size_t(index)), (c_double * len(self.names))()
        assert call("RangeProfilerCounterDataGetRangeInfo", *place, c_char_p(b"/"), c_char_p()) == b"%d" % index
        call("ProfilerHostEvaluateToGpuValues", self.host, *place, *self.metrics, values)
        return dict(zip(self.names, values, strict=True))
