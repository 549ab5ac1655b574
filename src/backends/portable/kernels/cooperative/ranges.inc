// f16 lacks the range of f32, so a row is held times a power of two that brings its largest value just under 2^15.

// Magnitudes are compared as integers, which is the same but for NaN.
FUNCTION uint raise_largest(uint largest, vec4 four) {
  const uvec4 bits = words_of(four) & 0x7fffffffu;
  return max(max(largest, max(bits.x, bits.y)), max(bits.z, bits.w));
}

// The power, and its inverse. `largest` is the bits of a magnitude.
FUNCTION vec2 range_factors(uint largest) {
  const uint exponent = clamp(largest >> 23, 15u, 254u) - 14u;
  return vec2(bits_to_float(254u - exponent << 23), bits_to_float(exponent << 23));
}
