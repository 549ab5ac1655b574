// An entry is a key and an index. Entries sort rising by both, so no two are equal. Needs views.inc.

// Of a float's bits.
FUNCTION uint sort_key(uint bits, bool falling) {
  const uint magnitude = bits & 0x7fffffffu;
  if (magnitude > 0x7f800000u) return 0xffffffffu;
  return (bits != magnitude) == falling ? 0x80000000u + magnitude : 0x80000000u - magnitude;
}

// Comes after every real one.
FUNCTION uvec2 no_entry() { return uvec2(0xffffffffu, 0xffffffffu); }

// As one number: compilers turn two comparisons into one of vectors, whose lanes Oclgrind 21.10 gets wrong.
FUNCTION bool sorts_before(uvec2 a, uvec2 b) { return (u64(a.x) << 32 | u64(a.y)) < (u64(b.x) << 32 | u64(b.y)); }
FUNCTION uvec2 earlier_entry(uvec2 a, uvec2 b) { return sorts_before(b, a) ? b : a; }

// Among the `entries` if there are any, and else as an index of the result.
FUNCTION void store_entry(PlainEntries entries, PlainView result, Seat seat, i64 place, uvec2 entry) {
  if (is_null(entries.data)) {
    store_u32(element_at(result, place, seat.i1, seat.i2, seat.i3), 0, entry.y);
  } else {
    store_uvec2(entries.data, seat.row * entries.count + place, entry);
  }
}
