#pragma once

// Brings rows of the KV cache into shared memory, as `swizzled` tiles of f16.

#include "backends/cuda/attention.h"
#include "backends/cuda/kernels/ptx.cuh"
#include "quant/q4_0.h"
#include "quant/q8_0.h"

namespace wayra::cuda {

// Side 0 is the keys, and side 1 the values.
WAYRA_DEVICE std::byte* cache_row(const AttentionArguments& attention, int side, int page, int cache_head,
                                  int token_in_page) {
  const int64_t row = (static_cast<int64_t>(page) * attention.cache_heads + cache_head) * kPageTokens + token_in_page;
  return attention.caches[side].data + row * attention.caches[side].row_bytes;
}

// What lies past `count` rows, or past a row's end, becomes zeros.
struct CacheRows {
  const std::byte* first;
  int count;
  int first_piece = 0;  // of eight values
};

// Piece `piece` of a block's four, from the eight bytes that hold it.
template <class Format>
WAYRA_DEVICE uint4 expand_piece(half scale, int piece, uint32_t low, uint32_t high) {
  const auto pair = [&](uint32_t bytes, int selector) {
    // Under the exponent of 1024, a field counts whole numbers.
    const uint32_t both = __byte_perm(bytes, 0, selector);
    const uint32_t bits =
        Format::kAffine.bits == 8 ? both ^ 0x64806480 : (both >> piece / 2 * 4 & 0x000f000f) | 0x64006400;
    const half2 codes = __hsub2(as_half2(bits), __float2half2_rn(1024 + Format::kAffine.zero));
    const half2 largest = __float2half2_rn(65504);
    return as_bits(__hmin2_nan(__hmax2_nan(__hmul2(codes, __half2half2(scale)), -largest), largest));
  };
  return {pair(low, 0x4140), pair(low, 0x4342), pair(high, 0x4140), pair(high, 0x4342)};
}

// Where those bytes lie in the block, in 16-bit units.
template <class Format>
WAYRA_DEVICE constexpr int piece_start(int piece) {
  return 1 + 4 * (Format::kAffine.bits == 8 ? piece : piece % 2);
}

template <class Format>
WAYRA_DEVICE uint4 dequantize_piece(const std::byte* row, int piece) {
  const std::byte* block = row + piece / 4 * Format::kBytes;
  const auto* own = reinterpret_cast<const uint16_t*>(block) + piece_start<Format>(piece % 4);
  return expand_piece<Format>(at<half>(block), piece % 4, own[0] | own[1] << 16, own[2] | own[3] << 16);
}

WAYRA_DEVICE uint4 narrow_bf16_piece(const std::byte* row, int piece) {
  const auto bits = at<uint4>(row + piece * 16);
  const auto pair = [](uint32_t word) {
    return as_bits({saturate_half(__uint_as_float(word << 16)), saturate_half(__uint_as_float(word & 0xffff0000))});
  };
  return {pair(bits.x), pair(bits.y), pair(bits.z), pair(bits.w)};
}

// Calls visit(read), where read(row, piece) gives a piece of a cache that is not F16.
template <class Visit>
WAYRA_DEVICE void with_reader(Type type, Visit visit) {
  if (type == Type::BF16) {
    visit([](const std::byte* row, int piece) { return narrow_bf16_piece(row, piece); });
  } else if (type == Type::Q8_0) {
    visit([](const std::byte* row, int piece) { return dequantize_piece<format::Q8_0>(row, piece); });
  } else {
    visit([](const std::byte* row, int piece) { return dequantize_piece<format::Q4_0>(row, piece); });
  }
}

// Calls store(place in the tile, row, piece, whether it is there). The row and piece are in the cache either way.
template <int kSize, int kKeys, int kThreads, class Store>
WAYRA_DEVICE void for_each_piece(const AttentionArguments::Cache& cache, const CacheRows& rows, int thread,
                                 Store store) {
  constexpr int kPieces = kSize / 8;
#pragma unroll 4
  for (int i = 0; i < kKeys * kPieces; i += kThreads) {
    const int row = (i + thread) / kPieces;
    const int piece = (i + thread) % kPieces;
    const bool present = row < rows.count && (rows.first_piece + piece) * 8 < cache.size;
    store(swizzled(kKeys, row, piece), rows.first + (present ? row * cache.row_bytes : 0),
          present ? rows.first_piece + piece : 0, present);
  }
}

template <int kSize, int kKeys, int kThreads>
WAYRA_DEVICE void fetch_any_tile(std::byte* tile, const AttentionArguments::Cache& cache, const CacheRows& rows,
                                 int thread) {
  const auto convert = [&](auto read) {
    for_each_piece<kSize, kKeys, kThreads>(cache, rows, thread, [&](int place, auto* row, int piece, bool present) {
      const uint4 values = read(row, piece);
      at<uint4>(tile + place) = present ? values : uint4{};
    });
  };
  if (cache.type == Type::F16) {
    for_each_piece<kSize, kKeys, kThreads>(cache, rows, thread, [&](int place, auto* row, int piece, bool present) {
      copy_piece(shared_address(tile) + place, row + piece * 16, present);
    });
  } else {
    with_reader(cache.type, convert);
  }
}

// A warp can also copy 16 quantized rows as they are, without waiting, and expand them where they lie once they have
// come. It takes 128 values of each at a time, in units of two blocks, which are whole words.
template <int kSize>
struct RawTile {
  static constexpr int kRows = 16;
  static constexpr int kUnitValues = 2 * kRun;
  static constexpr int kParts = kSize / (2 * kUnitValues);
  static constexpr int kPartBytes = kRows * 2 * kUnitValues * 2;

  static WAYRA_DEVICE bool suits(const AttentionArguments::Cache& cache) {
    return kSize % (2 * kUnitValues) == 0 && cache.has_whole_words;
  }

  static WAYRA_DEVICE void fetch(std::byte* tile, const AttentionArguments::Cache& cache, const CacheRows& rows) {
    const int unit_words = (cache.type == Type::Q8_0 ? format::Q8_0::kBytes : format::Q4_0::kBytes) / 2;
    const int lane = lane_index();
#pragma unroll 1
    for (int part = 0; part < kParts; ++part) {
      const int first_unit = rows.first_piece * 8 / kUnitValues + 2 * part;
      const int words = (cache.size / kUnitValues - first_unit) * unit_words;
      const std::byte* from = rows.first + first_unit * unit_words * 4;
      const uint32_t to = shared_address(tile) + part * kPartBytes;
      const auto copy = [&](int row, int word) {
        const bool present = row < rows.count && word < words;
        copy_word(to + (row * 2 * unit_words + word) * 4,
                  present ? from + (row * cache.row_bytes + word * 4) : rows.first, present);
      };
      if (lane < 2 * unit_words) {
#pragma unroll
        for (int row = 0; row < kRows; ++row) copy(row, lane);
      }
      if (2 * unit_words > kWarp) copy(lane / 2, kWarp + lane % 2);
    }
    commit_pieces();
  }

  static WAYRA_DEVICE void expand(std::byte* tile, Type type) {
#pragma unroll 1
    for (int part = 0; part < kParts; ++part) {
      if (type == Type::Q8_0) {
        expand_part<format::Q8_0>(tile + part * kPartBytes);
      } else {
        expand_part<format::Q4_0>(tile + part * kPartBytes);
      }
    }
    __syncwarp();
  }

 private:
  // A lane takes a unit.
  template <class Format>
  static WAYRA_DEVICE void expand_part(std::byte* part) {
    constexpr int kWords = Format::kBytes / 2;
    const int row = lane_index() % kRows;
    const int unit = lane_index() / kRows;
    uint32_t words[kWords];
#pragma unroll
    for (int i = 0; i < kWords; ++i) words[i] = at<uint32_t>(part + ((2 * row + unit) * kWords + i) * 4);
    __syncwarp();
    // Two 16-bit units from `first` on.
    const auto two = [&](int first) {
      return first % 2 == 0 ? words[first / 2] : __byte_perm(words[first / 2], words[first / 2 + 1], 0x5432);
    };
#pragma unroll
    for (int piece = 0; piece < kUnitValues / 8; ++piece) {
      const int block = piece / 4 * kWords;
      const int first = block + piece_start<Format>(piece % 4);
      at<uint4>(part + swizzled(kRows, row, unit * 8 + piece)) =
          expand_piece<Format>(__ushort_as_half(two(block)), piece % 4, two(first), two(first + 2));
    }
  }
};

// kThreads threads start to copy a tile. With kCommon the cache is F16, and a thread keeps to one piece of the rows.
template <bool kCommon, int kSize, int kKeys, int kThreads, CachePolicy kPolicy = CachePolicy::normal>
WAYRA_DEVICE void fetch_tile(std::byte* tile, const AttentionArguments::Cache& cache, CacheRows rows, int thread) {
  if constexpr (kCommon) {
    constexpr int kPieces = kSize / 8;
    // CUDA 13.0 assembles an illegal instruction for a copy with a policy whose address has a uniform part.
    const uint32_t start = kPolicy == CachePolicy::normal ? shared_address(tile) : opaque(shared_address(tile));
    const int piece = thread % kPieces;
    if (piece * 8 >= cache.size) rows.count = 0;
#pragma unroll
    for (int i = 0; i < kKeys; i += kThreads / kPieces) {
      const int row = i + thread / kPieces;
      const bool present = row < rows.count;
      copy_piece<kPolicy>(start + swizzled(kKeys, row, piece),
                          rows.first + (present ? row * cache.row_bytes + piece * 16 : 0), present);
    }
  } else {
    fetch_any_tile<kSize, kKeys, kThreads>(tile, cache, rows, thread);
  }
  commit_pieces();
}

}  // namespace wayra::cuda
