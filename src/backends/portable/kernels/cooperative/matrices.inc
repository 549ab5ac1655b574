// Cooperative matrices, in the shape that the driver gives as MATRIX_M, MATRIX_N and MATRIX_K: each 8 or 16.
// They come from shared memory, where places and strides count quads of 16 bytes. A stride is odd, so that the rows of
// a matrix lie in different banks.
#extension GL_EXT_shader_explicit_arithmetic_types_float16 : require
#extension GL_KHR_cooperative_matrix : require
#extension GL_KHR_memory_scope_semantics : require
#extension GL_KHR_shader_subgroup_basic : require

#define Left coopmat<float16_t, gl_ScopeSubgroup, MATRIX_M, MATRIX_K, gl_MatrixUseA>
#define Right coopmat<float16_t, gl_ScopeSubgroup, MATRIX_K, MATRIX_N, gl_MatrixUseB>
#define Sums coopmat<float, gl_ScopeSubgroup, MATRIX_M, MATRIX_N, gl_MatrixUseAccumulator>

#define load_rows(matrix, at, stride) coopMatLoad(matrix, shared_quads, at, stride, gl_CooperativeMatrixLayoutRowMajor)
#define load_columns(matrix, at, stride) \
  coopMatLoad(matrix, shared_quads, at, stride, gl_CooperativeMatrixLayoutColumnMajor)
#define store_rows(matrix, at, stride) \
  coopMatStore(matrix, shared_quads, at, stride, gl_CooperativeMatrixLayoutRowMajor)

FIXED(kSubgroups, group_size() / subgroup_width());

FUNCTION int subgroup_index() { return int(gl_SubgroupID); }
FUNCTION uint half_pair(float low, float high) { return packFloat2x16(f16vec2(low, high)); }
