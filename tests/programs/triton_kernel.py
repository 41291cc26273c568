import triton
import triton.language as tl


@triton.jit
def double(pointer, size: tl.constexpr):
    offsets = tl.arange(0, size)
    tl.store(pointer + offsets, 2 * tl.load(pointer + offsets))


@triton.jit
def poke(values, stride):
    tl.store(values + (tl.program_id(0) == 2) * stride, 1.0)
