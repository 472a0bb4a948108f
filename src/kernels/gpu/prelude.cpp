#include "kernels/gpu/prelude.h"

#include "kernels/gpu/device.h"

namespace upslope::gpu {
namespace {

constexpr const char* kOpenCl = R"(
#ifdef cl_khr_fp64
#pragma OPENCL EXTENSION cl_khr_fp64 : enable
#endif
#pragma OPENCL FP_CONTRACT OFF
#define KERNEL __kernel __attribute__((reqd_work_group_size(GROUP_SIZE, 1, 1))) void
#define FUNCTION static inline
#define GLOBAL __global
#define SHARED __local
#define ALIGNED(bytes) __attribute__((aligned(bytes)))
#define THREAD ((int)get_local_id(0))
#define GROUP get_group_id(0)
#define GROUPS get_num_groups(0)
#define BARRIER barrier(CLK_LOCAL_MEM_FENCE)
#define HAS_SHUFFLES 0
#define SHUFFLE_DOWN(value, lanes) (value)
#define SHUFFLE_FIRST(value, lanes) (value)
#define f32_of_bits as_float
#define f64_of_bits as_double
#define bits_of_f32 as_uint
typedef long i64;
typedef ulong u64;
FUNCTION float f32_of_f16(ushort bits) { return vload_half(0, (const half*)&bits); }
FUNCTION ushort f16_of_f32(float x) { ushort bits; vstore_half_rte(x, 0, (half*)&bits); return bits; }
)";

constexpr const char* kCuda = R"x(
#define KERNEL extern "C" __global__ __launch_bounds__(GROUP_SIZE) void
#define FUNCTION static __device__ __forceinline__
#define GLOBAL
#define SHARED __shared__
#define ALIGNED(bytes) __align__(bytes)
#define THREAD ((int)threadIdx.x)
#define GROUP blockIdx.x
#define GROUPS gridDim.x
#define BARRIER __syncthreads()
#define HAS_SHUFFLES 1
#define SHUFFLE_DOWN(value, lanes) __shfl_down_sync(0xffffffffu, value, lanes)
#define SHUFFLE_FIRST(value, lanes) __shfl_sync(0xffffffffu, value, 0, lanes)
#define f32_of_bits __uint_as_float
#define f64_of_bits __longlong_as_double
#define bits_of_f32 __float_as_uint
typedef long long i64;
typedef unsigned long long u64;
FUNCTION float f32_of_f16(unsigned short bits) { float x; asm("cvt.f32.f16 %0, %1;" : "=f"(x) : "h"(bits)); return x; }
FUNCTION unsigned short f16_of_f32(float x) { unsigned short bits; asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(x)); return bits; }
)x";

constexpr const char* kCommon = R"(
typedef signed char i8;
typedef short i16;
typedef int i32;
typedef unsigned char u8;
typedef unsigned short u16;
typedef unsigned int u32;
#define f32 float
#define f64 double
#define U64_MAX (~(u64)0)
#define I64_MAX ((i64)(U64_MAX >> 1))
#define I64_MIN (-I64_MAX - 1)
#define TWO_TO_63 9223372036854775808.0f
#define i64_of_float(x) \
  ((x) != (x) ? 0 : (x) >= TWO_TO_63 ? I64_MAX : (x) <= -TWO_TO_63 ? I64_MIN : (i64)(x))
#define u64_of_float(x) \
  ((x) >= 2 * TWO_TO_63 ? U64_MAX : (x) >= TWO_TO_63 ? (u64)(x) : (u64)i64_of_float(x))
// It keeps the first step that meets a fault. The threads of one step all write alike.
#define REPORT(kind) (*fault = *fault != 0 ? *fault : (i32)block.step * 4 + (kind))
#define FOR_EACH(i, count) \
  for (Index i = (Index)GROUP * GROUP_SIZE + THREAD; i < (count); i += (Index)GROUPS * GROUP_SIZE)

FUNCTION f32 f32_of_bf16(u16 bits) { return f32_of_bits((u32)bits << 16); }
FUNCTION u16 bf16_of_f32(f32 x) {
  const u32 bits = bits_of_f32(x);
  return (u16)(x != x ? bits >> 16 | 64 : (bits + 0x7fff + (bits >> 16 & 1)) >> 16);
}
)";

std::string prelude_from(const char* own) {
  return "#define GROUP_SIZE " + std::to_string(kGroupSize) + own + kCommon;
}

}  // namespace

std::string opencl_prelude() { return prelude_from(kOpenCl); }
std::string cuda_prelude() { return prelude_from(kCuda); }

}  // namespace upslope::gpu
