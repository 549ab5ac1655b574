// Reductions over each aligned run of `width` threads, a power of two up to group_size(). Every thread of the group
// must call them, and gets its run's result. They use group_size() words at `scratch`, which are free again on return.
// The order of the operations depends on `width` alone, so the bits are the same with or without sub-groups.

// The value of thread thread_index() ^ mask.
FUNCTION uint exchange(uint value, int mask, Shared scratch) {
  if (mask < subgroup_width()) return shuffle_xor(value, mask);
  set_shared_u32(scratch, thread_index(), value);
  group_barrier();
  const uint other = shared_u32(scratch, thread_index() ^ mask);
  group_barrier();
  return other;
}

FUNCTION float exchange_float(float value, int mask, Shared scratch) {
  return bits_to_float(exchange(float_to_bits(value), mask, scratch));
}

FUNCTION float sum_over(float value, int width, Shared scratch) {
  UNROLL for (int mask = 1; mask < width; mask *= 2) value += exchange_float(value, mask, scratch);
  return value;
}
