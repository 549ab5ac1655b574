// The dialect in GLSL. The driver defines THREADS, SHARED_VECTORS, SUBGROUP_WIDTH, CONSTANT_0 and so on; and, where
// they hold, PUSHED_PARAMETERS, INTEGER_DOT and ALIASED_SHARED.
#extension GL_EXT_buffer_reference : require
#extension GL_EXT_control_flow_attributes : require
#extension GL_EXT_scalar_block_layout : require
#extension GL_EXT_shader_16bit_storage : require
#extension GL_EXT_shader_explicit_arithmetic_types_int64 : require
#if SUBGROUP_WIDTH > 1
#extension GL_KHR_shader_subgroup_shuffle : require
#endif
#ifdef INTEGER_DOT
#extension GL_EXT_integer_dot_product : require
#endif
#ifdef ALIASED_SHARED
#extension GL_EXT_shared_memory_block : require
#endif

layout(local_size_x = THREADS) in;

#define i64 int64_t
#define u64 uint64_t
#define Address uint64_t
#define Shared int

#define BEGIN_DECLARATIONS
#define END_DECLARATIONS
#define STRUCT(name) struct name
#define FIXED(name, value) const int name = (value)
#define SPECIALIZED(index, name) const int name = CONSTANT_##index
#define FUNCTION
#define UNROLL [[unroll]]
#define ROLLED [[dont_unroll]]
#ifdef PUSHED_PARAMETERS
#define PARAMETER_PLACE push_constant
#else
#define PARAMETER_PLACE binding = 0
#endif
#define KERNEL(type)                                         \
  layout(std430, PARAMETER_PLACE) uniform Given { type p; }; \
  const Shared scratch = 0;                                  \
  void main()

#define group_size() THREADS
#define subgroup_width() SUBGROUP_WIDTH
#define thread_index() int(gl_LocalInvocationID.x)
#define group_index(axis) int(gl_WorkGroupID[axis])
#define group_count(axis) int(gl_NumWorkGroups[axis])
#define flat_group() (i64(group_index(1)) * group_count(0) + group_index(0))
#define group_barrier() barrier()

#define float_to_bits floatBitsToUint
#define bits_to_float uintBitsToFloat
#define count_bits bitCount
#define fabs abs
#define fmin min
#define fmax max
#define rint roundEven
#define rsqrt inversesqrt

bool is_null(Address a) { return a == 0ul; }

layout(buffer_reference, std430, buffer_reference_align = 2) buffer At_u16 { uint16_t value; };
uint load_u16(Address a, i64 i) { return uint(At_u16(a + 2 * i).value); }
void store_u16(Address a, i64 i, uint value) { At_u16(a + 2 * i).value = uint16_t(value); }

#define ACCESSORS(name, type, bytes)                                                                 \
  layout(buffer_reference, std430, buffer_reference_align = bytes) buffer At_##name { type value; }; \
  type load_##name(Address a, i64 i) { return At_##name(a + bytes * i).value; }                      \
  void store_##name(Address a, i64 i, type value) { At_##name(a + bytes * i).value = value; }
ACCESSORS(u32, uint, 4)
ACCESSORS(i32, int, 4)
ACCESSORS(f32, float, 4)
ACCESSORS(uvec2, uvec2, 8)
ACCESSORS(uvec4, uvec4, 16)
ACCESSORS(vec4, vec4, 16)

#define STREAMER(name, type, bytes)                                                                                    \
  layout(buffer_reference, std430, buffer_reference_align = bytes) readonly restrict buffer In_##name { type value; }; \
  type stream_##name(Address a, i64 i) { return In_##name(a + bytes * i).value; }
STREAMER(u32, uint, 4)
STREAMER(uvec2, uvec2, 8)
STREAMER(uvec4, uvec4, 16)

#ifdef ALIASED_SHARED
// All three are the same memory, so that a vector is one access.
shared Words { uint shared_words[SHARED_VECTORS * 4]; };
shared Pairs { uvec2 shared_pairs[SHARED_VECTORS * 2]; };
shared Quads { uvec4 shared_quads[SHARED_VECTORS]; };
uvec2 shared_uvec2(Shared s, int i) { return shared_pairs[(s >> 1) + i]; }
uvec4 shared_uvec4(Shared s, int i) { return shared_quads[(s >> 2) + i]; }
void set_shared_uvec2(Shared s, int i, uvec2 value) { shared_pairs[(s >> 1) + i] = value; }
void set_shared_uvec4(Shared s, int i, uvec4 value) { shared_quads[(s >> 2) + i] = value; }
#else
shared uint shared_words[SHARED_VECTORS * 4];
uvec2 shared_uvec2(Shared s, int i) { return uvec2(shared_words[s + 2 * i], shared_words[s + 2 * i + 1]); }
uvec4 shared_uvec4(Shared s, int i) { return uvec4(shared_uvec2(s, 2 * i), shared_uvec2(s, 2 * i + 1)); }
void set_shared_uvec2(Shared s, int i, uvec2 value) {
  shared_words[s + 2 * i] = value.x;
  shared_words[s + 2 * i + 1] = value.y;
}
void set_shared_uvec4(Shared s, int i, uvec4 value) {
  set_shared_uvec2(s, 2 * i, value.xy);
  set_shared_uvec2(s, 2 * i + 1, value.zw);
}
#endif

uint shared_u32(Shared s, int i) { return shared_words[s + i]; }
int shared_i32(Shared s, int i) { return int(shared_words[s + i]); }
float shared_f32(Shared s, int i) { return uintBitsToFloat(shared_words[s + i]); }
vec4 shared_vec4(Shared s, int i) { return uintBitsToFloat(shared_uvec4(s, i)); }
void set_shared_u32(Shared s, int i, uint value) { shared_words[s + i] = value; }
void set_shared_i32(Shared s, int i, int value) { shared_words[s + i] = uint(value); }
void set_shared_f32(Shared s, int i, float value) { shared_words[s + i] = floatBitsToUint(value); }
void set_shared_vec4(Shared s, int i, vec4 value) { set_shared_uvec4(s, i, floatBitsToUint(value)); }
uint shared_atomic_add(Shared s, int i, uint value) { return atomicAdd(shared_words[s + i], value); }

#if SUBGROUP_WIDTH > 1
uint shuffle(uint value, int lane) { return subgroupShuffle(value, uint(lane)); }
uint shuffle_xor(uint value, int mask) { return subgroupShuffleXor(value, uint(mask)); }
#else
#define shuffle(value, lane) (value)
#define shuffle_xor(value, mask) (value)
#endif

int dot_bytes(uint a, uint b, int sum) {
#ifdef INTEGER_DOT
  return sum + dotPacked4x8EXT(int(a), int(b));
#else
  UNROLL for (int i = 0; i < 32; i += 8) sum += bitfieldExtract(int(a), i, 8) * bitfieldExtract(int(b), i, 8);
  return sum;
#endif
}

#define unpack_halves unpackHalf2x16
float half_to_float(uint bits) { return unpackHalf2x16(bits).x; }

// packHalf2x16 may round toward zero.
uint float_to_half(float value) {
  const uint magnitude = floatBitsToUint(value) & 0x7fffffffu;
  const uint rounded = (magnitude - 0x38000000u + 0xfffu + (magnitude >> 13 & 1u)) >> 13;
  const uint normal = magnitude > 0x7f800000u ? 0x7e00u : min(rounded, 0x7c00u);
  const uint subnormal = uint(roundEven(min(abs(value), 1.0f) * 16777216.0f));
  return (magnitude < 0x38800000u ? subnormal : normal) | (floatBitsToUint(value) >> 16 & 0x8000u);
}
