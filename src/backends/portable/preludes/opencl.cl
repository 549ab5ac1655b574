// The dialect in OpenCL C 1.2. The driver defines THREADS, SUBGROUP_WIDTH, CONSTANT_0 and so on, and those of
// NVIDIA_PTX (sm_70 and later), INTEL_SUBGROUPS, F16_ARITHMETIC and NARROW_POINTERS that apply; and appends the entry
// point, which calls `run`.

typedef long i64;
typedef ulong u64;
typedef float2 vec2;
typedef float4 vec4;
typedef uint2 uvec2;
typedef uint4 uvec4;
#ifdef NARROW_POINTERS
typedef ulong Address;  // as wide as in the host's structs
#else
typedef global uchar* Address;
#endif
typedef local uint* Shared;

#define BEGIN_DECLARATIONS
#define END_DECLARATIONS
#define STRUCT(name)        \
  typedef struct name name; \
  struct name
#define FIXED(name, value) enum { name = (value) }
#define SPECIALIZED(index, name) enum { name = CONSTANT_##index }
#define FUNCTION static inline __attribute__((always_inline))
#define UNROLL _Pragma("unroll")
#define ROLLED _Pragma("unroll 1")
#define KERNEL(type)       \
  typedef type Parameters; \
  FUNCTION void run(const type p, Shared scratch)

#define int(x) ((int)(x))
#define uint(x) ((uint)(x))
#define float(x) ((float)(x))
#define i64(x) ((i64)(x))
#define u64(x) ((u64)(x))
#define vec2(x, y) ((vec2)(x, y))
#define uvec2(x, y) ((uvec2)(x, y))
#define vec4(x, y, z, w) ((vec4)(x, y, z, w))
#define uvec4(x, y, z, w) ((uvec4)(x, y, z, w))

#define group_size() THREADS
#define subgroup_width() SUBGROUP_WIDTH
#define thread_index() ((int)get_local_id(0))
#define group_index(axis) ((int)get_group_id(axis))
#define group_count(axis) ((int)get_num_groups(axis))
#define flat_group() (i64(group_index(1)) * group_count(0) + group_index(0))
#define group_barrier() barrier(CLK_LOCAL_MEM_FENCE)

#define float_to_bits(x) as_uint(x)
#define bits_to_float(x) as_float(x)
#define count_bits(x) int(popcount(x))

FUNCTION bool is_null(Address a) { return a == 0; }
FUNCTION uint load_u16(Address a, i64 i) { return ((global ushort*)a)[i]; }
FUNCTION void store_u16(Address a, i64 i, uint value) { ((global ushort*)a)[i] = (ushort)value; }

#define ACCESSORS(name, type)                                                                \
  FUNCTION type load_##name(Address a, i64 i) { return ((global type*)a)[i]; }               \
  FUNCTION void store_##name(Address a, i64 i, type value) { ((global type*)a)[i] = value; } \
  FUNCTION type shared_##name(Shared s, int i) { return ((local type*)s)[i]; }               \
  FUNCTION void set_shared_##name(Shared s, int i, type value) { ((local type*)s)[i] = value; }

// Memory is written as one type and read as another.
typedef uint __attribute__((may_alias)) AnyU32;
typedef int __attribute__((may_alias)) AnyI32;
typedef float __attribute__((may_alias)) AnyF32;
ACCESSORS(u32, AnyU32)
ACCESSORS(i32, AnyI32)
ACCESSORS(f32, AnyF32)
ACCESSORS(uvec2, uvec2)
ACCESSORS(uvec4, uvec4)
ACCESSORS(vec4, vec4)

FUNCTION uint shared_atomic_add(Shared s, int i, uint value) { return atomic_add(s + i, value); }

#ifdef NVIDIA_PTX

FUNCTION uint stream_u32(Address a, i64 i) {
  uint x;
  asm("ld.global.nc.u32 %0, [%1];" : "=r"(x) : "l"(a + 4 * i));
  return x;
}

FUNCTION uvec2 stream_uvec2(Address a, i64 i) {
  uint x, y;
  asm("ld.global.nc.L1::no_allocate.v2.u32 {%0, %1}, [%2];" : "=r"(x), "=r"(y) : "l"(a + 8 * i));
  return uvec2(x, y);
}

FUNCTION uvec4 stream_uvec4(Address a, i64 i) {
  uint x, y, z, w;
  asm("ld.global.nc.L1::no_allocate.v4.u32 {%0, %1, %2, %3}, [%4];"
      : "=r"(x), "=r"(y), "=r"(z), "=r"(w)
      : "l"(a + 16 * i));
  return uvec4(x, y, z, w);
}

FUNCTION uint shuffle_xor(uint value, int mask) {
  uint other;
  asm volatile("shfl.sync.bfly.b32 %0, %1, %2, 31, -1;" : "=r"(other) : "r"(value), "r"(mask));
  return other;
}

FUNCTION uint shuffle(uint value, int lane) {
  uint other;
  asm volatile("shfl.sync.idx.b32 %0, %1, %2, 31, -1;" : "=r"(other) : "r"(value), "r"(lane));
  return other;
}

FUNCTION int dot_bytes(uint a, uint b, int sum) {
  int result;
  asm("dp4a.s32.s32 %0, %1, %2, %3;" : "=r"(result) : "r"(a), "r"(b), "r"(sum));
  return result;
}

FUNCTION vec2 unpack_halves(uint bits) {
  float low, high;
  asm("{.reg .f16 l, h; mov.b32 {l, h}, %2; cvt.f32.f16 %0, l; cvt.f32.f16 %1, h;}"
      : "=f"(low), "=f"(high)
      : "r"(bits));
  return vec2(low, high);
}

#else

#define stream_u32 load_u32
#define stream_uvec2 load_uvec2
#define stream_uvec4 load_uvec4

#ifdef INTEL_SUBGROUPS
#pragma OPENCL EXTENSION cl_intel_subgroups : enable
#define shuffle(value, lane) intel_sub_group_shuffle(value, uint(lane))
#define shuffle_xor(value, mask) intel_sub_group_shuffle_xor(value, uint(mask))
#else
#define shuffle(value, lane) (value)
#define shuffle_xor(value, mask) (value)
#endif

FUNCTION int dot_bytes(uint a, uint b, int sum) {
#ifdef __opencl_c_integer_dot_product_input_4x8bit_packed
  return sum + dot_4x8packed_ss_int(a, b);
#else
  const int4 products = convert_int4(as_char4(a)) * convert_int4(as_char4(b));
  return sum + products.x + products.y + products.z + products.w;
#endif
}

#ifdef F16_ARITHMETIC
#pragma OPENCL EXTENSION cl_khr_fp16 : enable
FUNCTION vec2 unpack_halves(uint bits) { return convert_float2(as_half2(bits)); }
#else
FUNCTION vec2 unpack_halves(uint bits) { return vload_half2(0, (private half*)&bits); }
#endif

#endif

FUNCTION float half_to_float(uint bits) { return unpack_halves(bits).x; }

FUNCTION uint float_to_half(float value) {
  ushort bits;
  vstore_half_rte(value, 0, (private half*)&bits);
  return bits;
}
