// Reductions as in reduce.inc, which this needs, over teams whose width is known only at run time.
// Those of four values use 4 * group_size() words at `scratch`.

FUNCTION uvec4 exchange_words(uvec4 v, int mask, Shared scratch) {
  if (mask < subgroup_width()) {
    return uvec4(shuffle_xor(v.x, mask), shuffle_xor(v.y, mask), shuffle_xor(v.z, mask), shuffle_xor(v.w, mask));
  }
  set_shared_uvec4(scratch, thread_index(), v);
  group_barrier();
  const uvec4 other = shared_uvec4(scratch, thread_index() ^ mask);
  group_barrier();
  return other;
}

FUNCTION vec4 exchange_four(vec4 v, int mask, Shared scratch) {
  return floats_of(exchange_words(words_of(v), mask, scratch));
}

FUNCTION float team_sum(float value, int width, Shared scratch) {
  ROLLED for (int mask = 1; mask < width; mask *= 2) value += exchange_float(value, mask, scratch);
  return value;
}

FUNCTION vec4 team_sums(vec4 values, int width, Shared scratch) {
  ROLLED for (int mask = 1; mask < width; mask *= 2) values += exchange_four(values, mask, scratch);
  return values;
}
