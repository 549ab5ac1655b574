// Reads weights in the layout of weights.h. Needs views.inc.
// Fetching and decoding are apart, so that a kernel can have many loads in flight.
#include "backends/portable/kernels/weights.h"

FIXED(kWordBytes, 4 * kTileRows);  // of one word for each row of a tile

FUNCTION int signed_byte(uint word, int i) { return int(word << (24 - 8 * i)) >> 24; }

FUNCTION Format format_of(int a, int b, int c, int d, int e, Address weights) {
  if (e == 0) {
    const Address words = weights + i64(-kFormatBytes);
    a = load_i32(words, 0);
    b = load_i32(words, 1);
    c = load_i32(words, 2);
    d = load_i32(words, 3);
    e = load_i32(words, 4);
  }
  Format f;
  f.family = signed_byte(uint(a), 0);
  f.bits = signed_byte(uint(a), 1);
  f.zero = signed_byte(uint(a), 2);
  f.gain = signed_byte(uint(a), 3);
  f.width = signed_byte(uint(b), 0);
  f.sign_bits = signed_byte(uint(b), 1);
  f.scaling = signed_byte(uint(b), 2);
  f.shift = signed_byte(uint(b), 3);
  f.scale_runs = signed_byte(uint(c), 0);
  f.scale_bits = signed_byte(uint(c), 1);
  f.run_groups = signed_byte(uint(c), 2);
  f.sub_bits = signed_byte(uint(c), 3);
  f.sub_lowest = signed_byte(uint(d), 0);
  f.sub_step = signed_byte(uint(d), 1);
  f.detail_bits = signed_byte(uint(d), 2);
  f.header_words = signed_byte(uint(d), 3);
  f.run_words = e;
  return f;
}

FUNCTION bool holds_floats(Format f) { return f.family < kFamilyLinear; }
FUNCTION int runs_in(int columns) { return (columns + kRunColumns - 1) / kRunColumns; }
FUNCTION int tiles_in(int rows) { return (rows + kTileRows - 1) / kTileRows; }
FUNCTION int block_bytes(Format f) { return (f.header_words + kBlockRuns * f.run_words) * kWordBytes; }

FUNCTION int words_of_blocks(Format f, int runs) {
  return (runs + kBlockRuns - 1) / kBlockRuns * f.header_words + runs * f.run_words;
}

// The bits of an f32 that no weight of the row exceeds in magnitude.
FUNCTION uint row_bound(Format f, Address tile, int runs, int row) {
  return load_u32(tile + i64(words_of_blocks(f, runs)) * kWordBytes, row);
}

// `weights` is also the codebook. Tiles count on through a stack.
FUNCTION Address tile_at(Format f, Address weights, int runs, i64 tile) {
  const int codebook_bytes = f.family == kFamilyTable ? 512 : f.family == kFamilyGrid ? f.width << f.bits : 0;
  return weights + (codebook_bytes + tile * (words_of_blocks(f, runs) + kBoundWords) * kWordBytes);
}

// Here and below `run` counts within `block`, and `row` within its tile.
FUNCTION Address run_at(Format f, Address block, int run) {
  return block + (f.header_words + run * f.run_words) * kWordBytes;
}

// A run of a block format, as it is stored.
STRUCT(PackedRun) {
  uvec4 words, more_words;
  uvec2 pair;
  uint single, scale;
  uvec2 details;
};

FUNCTION int scale_bit(Format f, int run) { return int(uint(run) / uint(f.scale_runs)) * f.scale_bits; }
FUNCTION int detail_bit(Format f, int run) { return scale_bit(f, kBlockRuns) + run * f.detail_bits; }
FUNCTION uint header_word(Address block, int bit, int row) { return stream_u32(block + (bit >> 5) * kWordBytes, row); }

FUNCTION PackedRun fetch_packed(Format f, Address block, int run, int row) {
  const Address at = run_at(f, block, run);
  const int detail = detail_bit(f, run);
  PackedRun packed;
  packed.words = f.run_words >= 4 ? stream_uvec4(at, row) : uvec4(0u, 0u, 0u, 0u);
  packed.more_words = f.run_words >= 8 ? stream_uvec4(at + 4 * kWordBytes, row) : uvec4(0u, 0u, 0u, 0u);
  packed.pair = (f.run_words & 2) != 0 ? stream_uvec2(at + (f.run_words & 4) * kWordBytes, row) : uvec2(0u, 0u);
  packed.single = (f.run_words & 1) != 0 ? stream_u32(at + (f.run_words & 6) * kWordBytes, row) : 0u;
  packed.scale = f.scale_bits > 0 ? header_word(block, scale_bit(f, run), row) : 0u;
  packed.details = f.detail_bits > 0
                       ? uvec2(header_word(block, detail, row), header_word(block, detail + f.detail_bits - 1, row))
                       : uvec2(0u, 0u);
  return packed;
}

// Weight i is step * (signed byte i of `values` - Format::zero) + offset, with the .x of each for the first 16.
STRUCT(Run) {
  uint values[8];
  vec2 steps, offsets;
};

FUNCTION uint word_of(uvec4 v, int i) { return i == 0 ? v.x : i == 1 ? v.y : i == 2 ? v.z : v.w; }
FUNCTION uint low_bits(uint word, int count) { return word & ((1u << count) - 1u); }

FUNCTION uint linear_values(Format f, PackedRun packed, int i) {
  if (f.bits == 8) return word_of(i < 4 ? packed.words : packed.more_words, i & 3);
  uint codes = 0u;
  if ((f.bits & 4) != 0) codes = word_of(packed.words, i >> 1) >> (i & 1) * 4 & 0x0f0f0f0fu;
  if ((f.bits & 2) != 0)
    codes |= ((i < 4 ? packed.pair.x : packed.pair.y) >> (i & 3) * 2 & 0x03030303u) << (f.bits & 4);
  if ((f.bits & 1) != 0) codes |= (packed.single >> i & 0x01010101u) << (f.bits & 6);
  return codes * uint(f.gain);
}

FUNCTION uint table_values(Address codebook, PackedRun packed, int i) {
  const uint codes = word_of(packed.words, i >> 1) >> (i & 1) * 16;
  return load_u16(codebook, i64(codes & 255u)) | load_u16(codebook, i64(codes >> 8 & 255u)) << 16;
}

FUNCTION uint grid_signs(Format f, PackedRun packed) { return f.width == 8 ? packed.pair.y : packed.single; }

// No value of a grid with signs is 0, so negating one byte carries nothing into the next.
FUNCTION uint negate_bytes(uint values, uint four_signs) {
  const uint ones = four_signs * 0x00204081u & 0x01010101u;
  return (values ^ ones * 255u) + ones;
}

// Code `i` of a run, from its byte and what all the codes have beyond a byte. Masking last keeps compilers from making
// a funnel shift of it, which Oclgrind 21.10 lacks.
FUNCTION i64 grid_code(Format f, uint low, uint high, int i) {
  return i64((low & 255u) | (high << 8 >> i * (f.bits - 8) & ((1u << f.bits) - 256u)));
}

// Of weights 8i to 8i + 7.
FUNCTION uvec2 grid_values(Format f, Address codebook, PackedRun packed, uint high, int i) {
  uvec2 values;
  if (f.width == 8) {
    values = load_uvec2(codebook, grid_code(f, (f.sign_bits > 0 ? packed.pair.x : packed.single) >> 8 * i, high, i));
  } else {
    const uint low = (i < 2 ? packed.pair.x : packed.pair.y) >> (i & 1) * 16;
    values = uvec2(load_u32(codebook, grid_code(f, low, high, 2 * i)),
                   load_u32(codebook, grid_code(f, low >> 8, high, 2 * i + 1)));
  }
  if (f.sign_bits == 0) return values;
  uint signs = low_bits(grid_signs(f, packed) >> i * f.sign_bits, f.sign_bits);
  if (f.sign_bits == 7) signs |= uint(count_bits(signs) & 1) << 7;
  return uvec2(negate_bytes(values.x, signs & 15u), negate_bytes(values.y, signs >> 4));
}

// As step_of in quant/affine.h. The sub-scale is in the low bits of `details`.
FUNCTION float group_step(Format f, float scale, uint details) {
  const uint field = low_bits(details, f.sub_bits);
  if (f.scaling == kScalingE8M0) return bits_to_float(field < 2u ? 0x200000u << field : (field - 1u) << 23);
  if (f.scaling == kScalingE4M3) {
    const uint exponent = field >> 3 & 15u;
    return float(exponent == 0u ? 2u * (field & 7u) : (8u + (field & 7u)) << exponent) * 0.00048828125f;
  }
  return scale * bits_to_float(uint(127 - f.shift) << 23) * float(f.sub_lowest + f.sub_step * int(field));
}

FUNCTION float group_offset(Format f, float offset, uint details) {
  if (f.scale_bits < 32) return 0.0f;
  return f.sub_bits == 0 ? offset : offset * float(low_bits(details >> f.run_groups * f.sub_bits, f.sub_bits));
}

FUNCTION Run decode_run(Format f, Address codebook, PackedRun packed, int run) {
  const int place = detail_bit(f, run) & 31;
  const int spilled = max(place + f.detail_bits - 32, 0);
  uint details = low_bits(packed.details.x >> place, f.detail_bits);
  details |= low_bits(packed.details.y, spilled) << (f.detail_bits - spilled);
  if (f.sign_bits == 7) details |= grid_signs(f, packed) >> 28 << f.detail_bits;
  const uint second = details >> (f.run_groups - 1) * f.sub_bits;
  const vec2 scales = unpack_halves(packed.scale >> (scale_bit(f, run) & 31));
  Run result;
  result.steps = vec2(group_step(f, scales.x, details), group_step(f, scales.x, second));
  result.offsets = vec2(group_offset(f, scales.y, details), group_offset(f, scales.y, second));
  UNROLL for (int i = 0; i < 8; i += 2) {
    uvec2 values;
    if (f.family == kFamilyLinear) {
      values = uvec2(linear_values(f, packed, i), linear_values(f, packed, i + 1));
    } else if (f.family == kFamilyTable) {
      values = uvec2(table_values(codebook, packed, i), table_values(codebook, packed, i + 1));
    } else {
      values = grid_values(f, codebook, packed, details >> f.run_groups * f.sub_bits, i >> 1);
    }
    result.values[i] = values.x;
    result.values[i + 1] = values.y;
  }
  return result;
}

// The rest takes any format, and gives floats.
STRUCT(FetchedRun) {
  PackedRun packed;
  uvec4 floats[8];
};

STRUCT(RunWeights) { vec4 fours[8]; };

// `run` counts within the tile for these two.
FUNCTION FetchedRun fetch_run(Format f, Address tile, int run, int row) {
  const Address block = tile + i64(run >> 3) * block_bytes(f);
  FetchedRun fetched;
  if (holds_floats(f)) {
    UNROLL for (int i = 0; i < 8; ++i) {
      if (4 * i < f.run_words) fetched.floats[i] = stream_uvec4(run_at(f, block, run & 7), i * kTileRows + row);
    }
  } else {
    fetched.packed = fetch_packed(f, block, run & 7, row);
  }
  return fetched;
}

FUNCTION RunWeights expand_run(Format f, Address codebook, FetchedRun fetched, int run) {
  RunWeights weights;
  if (holds_floats(f)) {
    UNROLL for (int i = 0; i < 8; ++i) {
      const uvec4 eight = fetched.floats[i >> 1];
      const uvec2 four = (i & 1) == 0 ? uvec2(eight.x, eight.y) : uvec2(eight.z, eight.w);
      weights.fours[i] = f.family == kFamilyF32   ? floats_of(fetched.floats[i])
                         : f.family == kFamilyF16 ? halves_of(four)
                                                  : floats_of(widen_four(kAsBF16, split_shorts(four)));
    }
    return weights;
  }
  const Run decoded = decode_run(f, codebook, fetched.packed, run & 7);
  UNROLL for (int i = 0; i < 8; ++i) {
    const uint v = decoded.values[i];
    weights.fours[i] = vec4(float(signed_byte(v, 0) - f.zero), float(signed_byte(v, 1) - f.zero),
                            float(signed_byte(v, 2) - f.zero), float(signed_byte(v, 3) - f.zero)) *
                       (i < 4 ? decoded.steps.x : decoded.steps.y);
    if (f.scale_bits == 32) weights.fours[i] += all_four(i < 4 ? decoded.offsets.x : decoded.offsets.y);
  }
  return weights;
}
