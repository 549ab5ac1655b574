#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

namespace wayra {

// A text cut into chunks that are run apart from each other. The second half of each is predicted, as in
// llama-perplexity, so that every prediction has some context.
struct ChunkedText {
  int context = 0;              // tokens in a chunk
  std::vector<int32_t> tokens;  // whole chunks

  static constexpr int kMinContext = 3;  // the least that predicts a token

  size_t chunks() const { return tokens.size() / static_cast<size_t>(context); }
  std::span<const int32_t> chunk(size_t index) const { return std::span(tokens).subspan(index * context, context); }
  int first_scored() const { return context / 2; }
  int scored_per_chunk() const { return context - 1 - first_scored(); }
};

// The file of llama-perplexity's --kl-divergence-base, little-endian: "_logits_"; the context, vocabulary size and
// number of chunks in 32 bits each; the tokens; then a row for each prediction. A row is two floats, a step and a base,
// and for each token 16 bits that give its log-probability as base + step * code, padded to a multiple of 4 bytes.
struct BaseLogits {
  ChunkedText text;
  size_t vocabulary = 0;
  std::span<const std::byte> rows;

  // `source` names the file in errors.
  static BaseLogits parse(std::span<const std::byte> bytes, std::string_view source);

  static std::vector<std::byte> header(const ChunkedText& text, size_t vocabulary);
  static size_t row_bytes(size_t vocabulary);

  // Log-probabilities this far below the likeliest token's are stored as the lowest code.
  static constexpr float kRange = 16;
  static void encode_row(std::span<const float> log_probabilities, std::byte* row);
  void decode_row(size_t index, std::span<float> log_probabilities) const;
};

}  // namespace wayra
