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

template <class Value>
WAYRA_DEVICE uint4 make_piece(Value value) {
  const auto pair = [&](int i) { return as_bits({saturate_half(value(2 * i)), saturate_half(value(2 * i + 1))}); };
  return {pair(0), pair(1), pair(2), pair(3)};
}

template <class Format>
WAYRA_DEVICE uint4 dequantize_piece(const std::byte* row, int piece) {
  const auto* block = reinterpret_cast<const uint8_t*>(row) + piece / 4 * Format::kBytes;
  const float scale = __half2float(*reinterpret_cast<const half*>(block));
  return make_piece([&](int i) { return scale * (Format::code(block, 0, piece % 4 * 8 + i) - Format::kAffine.zero); });
}

WAYRA_DEVICE uint4 narrow_bf16_piece(const std::byte* row, int piece) {
  const auto bits = at<uint4>(row + piece * 16);
  const uint32_t words[] = {bits.x, bits.y, bits.z, bits.w};
  return make_piece(
      [&](int i) { return __uint_as_float(i % 2 == 0 ? words[i / 2] << 16 : words[i / 2] & 0xffff0000); });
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
  } else if (cache.type == Type::BF16) {
    convert([](auto* row, int piece) { return narrow_bf16_piece(row, piece); });
  } else if (cache.type == Type::Q8_0) {
    convert([](auto* row, int piece) { return dequantize_piece<format::Q8_0>(row, piece); });
  } else {
    convert([](auto* row, int piece) { return dequantize_piece<format::Q4_0>(row, piece); });
  }
}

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
