#include "engine/base_logits.h"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "base/error.h"
#include "base/portable.h"

namespace wayra {
namespace {

constexpr std::string_view kMagic = "_logits_";

struct Counts {
  int32_t context, vocabulary, chunks;
};

struct RowScale {
  float step, base;
};

constexpr size_t kHeaderBytes = kMagic.size() + sizeof(Counts);

}  // namespace

BaseLogits BaseLogits::parse(std::span<const std::byte> bytes, std::string_view source) {
  require(bytes.size() >= kHeaderBytes && std::memcmp(bytes.data(), kMagic.data(), kMagic.size()) == 0,
          "{} is not a file of logits; write one with --kl-divergence-base and without --kl-divergence", source);
  const auto counts = load_unaligned<Counts>(&bytes[kMagic.size()]);
  require(counts.context >= ChunkedText::kMinContext && counts.vocabulary > 0 && counts.chunks > 0,
          "{} is damaged: it claims {} chunks of {} tokens and a vocabulary of {}", source, counts.chunks,
          counts.context, counts.vocabulary);
  BaseLogits base{.text = {.context = counts.context}, .vocabulary = static_cast<size_t>(counts.vocabulary)};
  const size_t token_bytes = static_cast<size_t>(counts.context) * sizeof(int32_t);
  const size_t chunk_bytes = token_bytes + base.text.scored_per_chunk() * row_bytes(base.vocabulary);
  const auto chunks = static_cast<size_t>(counts.chunks);
  bytes = bytes.subspan(kHeaderBytes);
  require(bytes.size() / chunk_bytes >= chunks, "{} has room for {} of its {} chunks; it is cut off, so write it again",
          source, bytes.size() / chunk_bytes, chunks);

  base.text.tokens.resize(chunks * counts.context);
  std::memcpy(base.text.tokens.data(), bytes.data(), chunks * token_bytes);
  for (const int32_t token : base.text.tokens) {
    require(token >= 0 && token < counts.vocabulary, "{} is damaged: it holds token {} in a vocabulary of {}", source,
            token, counts.vocabulary);
  }
  base.rows = bytes.subspan(chunks * token_bytes, chunks * (chunk_bytes - token_bytes));
  return base;
}

std::vector<std::byte> BaseLogits::header(const ChunkedText& text, size_t vocabulary) {
  const Counts counts{text.context, static_cast<int32_t>(vocabulary), static_cast<int32_t>(text.chunks())};
  std::vector<std::byte> bytes(kHeaderBytes + text.tokens.size() * sizeof(int32_t));
  std::memcpy(bytes.data(), kMagic.data(), kMagic.size());
  std::memcpy(&bytes[kMagic.size()], &counts, sizeof counts);
  std::memcpy(&bytes[kHeaderBytes], text.tokens.data(), bytes.size() - kHeaderBytes);
  return bytes;
}

size_t BaseLogits::row_bytes(size_t vocabulary) {
  return sizeof(RowScale) + round_up<size_t>(vocabulary, 2) * sizeof(uint16_t);
}

void BaseLogits::encode_row(std::span<const float> log_probabilities, std::byte* row) {
  const auto [lowest, highest] = std::ranges::minmax(log_probabilities);
  const float base = std::max(lowest, highest - kRange);
  const RowScale scale{(highest - base) / UINT16_MAX, base};
  std::memset(row, 0, row_bytes(log_probabilities.size()));
  std::memcpy(row, &scale, sizeof scale);
  for (size_t token = 0; token < log_probabilities.size(); ++token) {
    if (log_probabilities[token] <= base) continue;
    const auto code = static_cast<uint16_t>(std::lrint((log_probabilities[token] - base) / scale.step));
    std::memcpy(row + sizeof scale + token * sizeof code, &code, sizeof code);
  }
}

void BaseLogits::decode_row(size_t index, std::span<float> log_probabilities) const {
  const std::byte* row = &rows[index * row_bytes(vocabulary)];
  const auto scale = load_unaligned<RowScale>(row);
  for (size_t token = 0; token < vocabulary; ++token) {
    const auto code = load_unaligned<uint16_t>(row + sizeof scale + token * sizeof(uint16_t));
    log_probabilities[token] = scale.base + scale.step * static_cast<float>(code);
  }
}

}  // namespace wayra
