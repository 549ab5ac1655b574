// Reads and writes the elements of tensors of any cache type and strides, and finds each thread's place in them.
#include "backends/portable/kernels/views.h"

FUNCTION vec4 all_four(float x) { return vec4(x, x, x, x); }
FUNCTION float sum_of_four(vec4 v) { return (v.x + v.y) + (v.z + v.w); }
FUNCTION float element_of(vec4 v, int i) { return i == 0 ? v.x : i == 1 ? v.y : i == 2 ? v.z : v.w; }
FUNCTION vec4 larger_four(vec4 a, vec4 b) {
  return vec4(fmax(a.x, b.x), fmax(a.y, b.y), fmax(a.z, b.z), fmax(a.w, b.w));
}
FUNCTION float negative_infinity() { return bits_to_float(0xff800000u); }

// By its bits, since a driver may assume that arithmetic never meets one.
FUNCTION bool is_nan(float x) { return (float_to_bits(x) & 0x7fffffffu) > 0x7f800000u; }

// Keeps NaN.
FUNCTION float bounded(float x, float lowest, float highest) { return is_nan(x) ? x : fmin(fmax(x, lowest), highest); }

FUNCTION vec4 floats_of(uvec4 v) {
  return vec4(bits_to_float(v.x), bits_to_float(v.y), bits_to_float(v.z), bits_to_float(v.w));
}

FUNCTION uvec4 words_of(vec4 v) {
  return uvec4(float_to_bits(v.x), float_to_bits(v.y), float_to_bits(v.z), float_to_bits(v.w));
}

FUNCTION vec4 halves_of(uvec2 words) {
  const vec2 low = unpack_halves(words.x);
  const vec2 high = unpack_halves(words.y);
  return vec4(low.x, low.y, high.x, high.y);
}

// A 64-bit division takes five times as long.
FUNCTION i64 quotient(i64 a, i64 b) { return ((a | b) >> 32) == 0 ? i64(uint(a) / uint(b)) : a / b; }
FUNCTION i64 modulo(i64 a, i64 b) { return a - quotient(a, b) * b; }

FUNCTION int index_at(PlainIndices indices, i64 i) { return load_i32(indices.data, i * indices.stride); }

// The last sequence that starts at or before `row`.
FUNCTION int sequence_of(PlainIndices row_starts, i64 row) {
  int low = 0;
  int high = int(row_starts.count) - 1;
  while (high - low > 1) {
    const int middle = (low + high) >> 1;
    const bool before = index_at(row_starts, middle) <= row;
    low = before ? middle : low;
    high = before ? high : middle;
  }
  return low;
}

// A thread's task. Those past the last task are not `busy`, but still join the group's barriers.
STRUCT(Seat) {
  i64 row, part;
  i64 i1, i2, i3;
  int lane, width;  // its place in its team, and the team's size
  bool busy;
};

FUNCTION Seat seat_of_task(PlainWalk walk, i64 task) {
  Seat seat;
  seat.width = 1 << walk.shift;
  seat.lane = thread_index() & (seat.width - 1);
  seat.row = task;
  if (walk.parts > 1) seat.row = walk.rows == 1 && task < walk.parts ? i64(0) : quotient(task, walk.parts);
  seat.part = task - seat.row * walk.parts;
  seat.busy = seat.row < walk.rows;
  seat.i1 = seat.row;
  seat.i2 = 0;
  seat.i3 = 0;
  if (seat.row >= walk.extent1) {
    const i64 matrix = quotient(seat.row, walk.extent1);
    if (matrix >= walk.extent2) seat.i3 = quotient(matrix, walk.extent2);
    seat.i2 = matrix - seat.i3 * walk.extent2;
    seat.i1 = seat.row - matrix * walk.extent1;
  }
  return seat;
}

FUNCTION Seat take_seat(PlainWalk walk) {
  return seat_of_task(walk, flat_group() * (group_size() >> walk.shift) + (thread_index() >> walk.shift));
}

// Past its `count` elements a row reads as zeros, and ignores writes.
STRUCT(Row) {
  Address data;
  i64 count, stride;
  int coding;
  bool aligned;
};

// Empty unless it `exists`.
FUNCTION Row row_at(PlainView view, i64 i1, i64 i2, i64 i3, bool exists) {
  Row row;
  row.data = view.data + (i1 * view.stride1 + i2 * view.stride2 + i3 * view.stride3);
  row.count = exists ? view.count : i64(0);
  row.stride = view.stride0;
  row.coding = view.coding;
  row.aligned = view.aligned != 0;
  return row;
}

FUNCTION Row row_of(PlainView view, Seat seat) { return row_at(view, seat.i1, seat.i2, seat.i3, seat.busy); }

// Of a tensor of 32-bit elements.
FUNCTION Address element_at(PlainView view, i64 i0, i64 i1, i64 i2, i64 i3) {
  return view.data + (i0 * view.stride0 + i1 * view.stride1 + i2 * view.stride2 + i3 * view.stride3);
}

FUNCTION float float_at(PlainView view, i64 i0, i64 i1, i64 i2, i64 i3) {
  return load_f32(element_at(view, i0, i1, i2, i3), 0);
}

FUNCTION int int_at(PlainView view, i64 i0, i64 i1, i64 i2) { return load_i32(element_at(view, i0, i1, i2, 0), 0); }

FUNCTION uint widen(int coding, uint bits) {
  if (coding == kAsF16) return float_to_bits(half_to_float(bits));
  if (coding == kAsI32) return float_to_bits(float(int(bits)));
  return coding == kAsBF16 ? bits << 16 : bits;
}

FUNCTION uint narrow(int coding, uint word) {
  const float x = bits_to_float(word);
  if (coding == kAsF16 || coding == kAsFiniteF16) {
    return float_to_half(coding == kAsF16 ? x : bounded(x, -65504.0f, 65504.0f));
  }
  if (coding == kAsBF16) return is_nan(x) ? word >> 16 | 0x40u : (word + 0x7fffu + (word >> 16 & 1u)) >> 16;
  if (coding != kAsI32) return word;
  return is_nan(x) ? 0u : x >= 2147483648.0f ? 0x7fffffffu : uint(int(fmax(x, -2147483648.0f)));
}

FUNCTION uvec4 widen_four(int coding, uvec4 v) {
  return uvec4(widen(coding, v.x), widen(coding, v.y), widen(coding, v.z), widen(coding, v.w));
}

FUNCTION uvec4 split_shorts(uvec2 v) { return uvec4(v.x & 0xffffu, v.x >> 16, v.y & 0xffffu, v.y >> 16); }

// The next two take any row that is not quantized, and convert nothing.
FUNCTION uint load_bits(Row row, i64 i) {
  if (i >= row.count) return 0u;
  const Address at = row.data + i * row.stride;
  return row.coding < kAsShort ? load_u32(at, 0) : load_u16(at, 0);
}

FUNCTION void store_bits(Row row, i64 i, uint bits) {
  if (i >= row.count) return;
  const Address at = row.data + i * row.stride;
  if (row.coding < kAsShort) {
    store_u32(at, 0, bits);
  } else {
    store_u16(at, 0, bits);
  }
}

// Elements `first` to first + 3 of a block of Q8_0 or Q4_0.
FUNCTION vec4 load_block_four(Address block, int coding, int first) {
  const bool nibbles = coding == kAsQ4_0;
  const int pair = 1 + ((nibbles ? first & 15 : first) >> 1);
  const uint bytes = load_u16(block, pair) | load_u16(block, pair + 1) << 16;
  const uint codes = nibbles ? bytes >> (first >> 4) * 4 & 0x0f0f0f0fu : bytes ^ 0x80808080u;
  const vec4 raised =
      vec4(float(codes & 255u), float(codes >> 8 & 255u), float(codes >> 16 & 255u), float(codes >> 24));
  return (raised - all_four(nibbles ? 8.0f : 128.0f)) * half_to_float(load_u16(block, 0));
}

// `first` is a multiple of 4, here and below.
FUNCTION uvec4 load_words(Row row, i64 first) {
  if (first >= row.count) return uvec4(0u, 0u, 0u, 0u);
  if (row.coding >= kAsQ8_0) {
    return words_of(load_block_four(row.data + (first >> 5) * row.stride, row.coding, int(first) & (kCacheBlock - 1)));
  }
  uvec4 bits;
  if (!row.aligned) {
    bits =
        uvec4(load_bits(row, first), load_bits(row, first + 1), load_bits(row, first + 2), load_bits(row, first + 3));
  } else if (row.coding < kAsShort) {
    bits = load_uvec4(row.data + first * 4, 0);
  } else {
    bits = split_shorts(load_uvec2(row.data + first * 2, 0));
  }
  return row.coding == kAsWord ? bits : widen_four(row.coding, bits);
}

// Not to a quantized row.
FUNCTION void store_words(Row row, i64 first, uvec4 v) {
  if (first >= row.count) return;
  const int coding = row.coding;
  if (coding != kAsWord) v = uvec4(narrow(coding, v.x), narrow(coding, v.y), narrow(coding, v.z), narrow(coding, v.w));
  if (!row.aligned) {
    store_bits(row, first, v.x);
    store_bits(row, first + 1, v.y);
    store_bits(row, first + 2, v.z);
    store_bits(row, first + 3, v.w);
  } else if (coding < kAsShort) {
    store_uvec4(row.data + first * 4, 0, v);
  } else {
    store_uvec2(row.data + first * 2, 0, uvec2(v.x | v.y << 16, v.z | v.w << 16));
  }
}

FUNCTION vec4 load_four(Row row, i64 first) { return floats_of(load_words(row, first)); }
FUNCTION void store_four(Row row, i64 first, vec4 v) { store_words(row, first, words_of(v)); }

// The first `count` of four values, and `other` in place of the rest.
FUNCTION vec4 first_of_four(vec4 v, int count, float other) {
  return vec4(count > 0 ? v.x : other, count > 1 ? v.y : other, count > 2 ? v.z : other, count > 3 ? v.w : other);
}
