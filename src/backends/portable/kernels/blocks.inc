// Writes blocks of Q8_0 and Q4_0 as op::Copy defines them. Needs views.inc.

// Taken over a block in order, from 0, this gives its peak.
FUNCTION float larger_magnitude(float peak, float x) { return fabs(x) > fabs(peak) || is_nan(x) ? x : peak; }

FUNCTION float peak_of_four(float peak, vec4 v) {
  return larger_magnitude(larger_magnitude(larger_magnitude(larger_magnitude(peak, v.x), v.y), v.z), v.w);
}

FUNCTION int exponent_of(float x) { return int(float_to_bits(x) >> 23 & 255u); }
FUNCTION uint mantissa_of(float x) { return (float_to_bits(x) & 0x7fffffu) | 0x800000u; }

// A driver's division may be off by a few units in the last place, and its compiler may undo a correction in floats.
// The remainder is small, so the low 32 bits of the integer products give all of it.
FUNCTION float exact_quotient(float a, float b) {
  const float near = a / b;
  const int ea = exponent_of(a);
  const int eb = exponent_of(b);
  const int eq = exponent_of(near);
  if (min(min(ea, eb), eq) == 0 || max(max(ea, eb), eq) == 255) return near;
  const int twice = 2 * int((mantissa_of(a) << (ea - eb - eq + 150)) - mantissa_of(near) * mantissa_of(b));
  const int size = max(twice, -twice);
  const int unit = int(mantissa_of(b));
  const int steps = size > 5 * unit ? 3 : size > 3 * unit ? 2 : size > unit ? 1 : 0;
  return bits_to_float(float_to_bits(near) + uint(twice < 0 ? -steps : steps));
}

FUNCTION float block_scale(int coding, float peak) {
  return coding == kAsQ8_0 ? exact_quotient(fabs(peak), 127.0f) : peak * -0.125f;
}

FUNCTION float inverse_scale(float scale) { return scale == 0.0f ? 0.0f : exact_quotient(1.0f, scale); }

FUNCTION uint block_code(int coding, float scaled) {
  if (is_nan(scaled)) return 0u;
  // The bounds also keep the compiler from fusing the caller's product with these sums.
  const float x = fmin(fmax(scaled, -127.0f), 127.0f);
  if (coding == kAsQ4_0) return uint(min(max(int(x + 8.5f), 0), 15));
  return uint(int(x + (x < 0.0f ? -0.49999997f : 0.49999997f))) & 255u;
}

// A byte for each of four values that have been multiplied by the inverse scale.
FUNCTION uint block_codes(int coding, vec4 v) {
  return block_code(coding, v.x) | block_code(coding, v.y) << 8 | block_code(coding, v.z) << 16 |
         block_code(coding, v.w) << 24;
}

// Word `i` of the bytes after the block's scale.
FUNCTION void store_block_codes(Address block, int i, uint codes) {
  store_u16(block, 1 + 2 * i, codes & 0xffffu);
  store_u16(block, 2 + 2 * i, codes >> 16);
}
