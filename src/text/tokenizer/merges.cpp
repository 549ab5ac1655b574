#include "text/tokenizer/merges.h"

#include <bit>
#include <string>

#include "base/error.h"
#include "text/tokenizer/keys.h"

namespace wayra::tokenizer {
namespace {

// Merging takes 40 bytes of memory for each byte of the word.
constexpr size_t kMaxWordBytes = size_t{64} << 20;

}  // namespace

MergeTable::MergeTable(const Metadata& metadata, const Vocabulary& vocabulary, Spelling spelling) {
  const std::vector<std::string>* merges = metadata.texts(keys::kMerges);
  if (merges == nullptr) fail("the model's BPE tokenizer has no {}; convert the model again", keys::kMerges);
  table_ = PairTable<Merge>(merges->size());
  // The time goes to cache misses, which overlap within a batch.
  constexpr size_t kBatch = 64;
  for (size_t rank = 0; rank < merges->size(); rank += kBatch) {
    add(std::span(*merges).subspan(rank, std::min(kBatch, merges->size() - rank)), rank, vocabulary, spelling);
  }
}

void MergeTable::add(std::span<const std::string> merges, size_t first_rank, const Vocabulary& vocabulary,
                     Spelling spelling) {
  size_t spelled_size = 0;
  for (const std::string& merge : merges) spelled_size += merge.size();
  std::string bytes;
  bytes.reserve(spelled_size);                             // so that the views stay valid
  std::vector<std::string_view> texts(3 * merges.size());  // left, right and both; empty texts are never found
  for (size_t i = 0; i < merges.size(); ++i) {
    const std::string_view merge = merges[i];
    const size_t space = merge.find(' ', 1);
    require(space != std::string_view::npos, "{}: entry {} is not two tokens with a space between", keys::kMerges,
            first_rank + i);
    const size_t begin = bytes.size();
    if (!append_unspelled(merge.substr(0, space), spelling, bytes)) continue;
    const size_t left_size = bytes.size() - begin;
    if (!append_unspelled(merge.substr(space + 1), spelling, bytes)) continue;
    const std::string_view both = std::string_view(bytes).substr(begin);
    texts[3 * i] = both.substr(0, left_size);
    texts[3 * i + 1] = both.substr(left_size);
    texts[3 * i + 2] = both;
  }

  const std::vector<TokenId> tokens = vocabulary.find_all(texts);
  for (size_t i = 0; i < merges.size(); ++i) table_.prefetch(tokens[3 * i], tokens[3 * i + 1]);
  for (size_t i = 0; i < merges.size(); ++i) {
    // This also leaves out a merge that would make a control token.
    if (std::min({tokens[3 * i], tokens[3 * i + 1], tokens[3 * i + 2]}) == kNoToken) continue;
    table_.insert(tokens[3 * i], tokens[3 * i + 1], {static_cast<uint32_t>(first_rank + i), tokens[3 * i + 2]});
  }
}

void Merger::start(size_t word_bytes) {
  require(word_bytes <= kMaxWordBytes, "the text has {} bytes in a row with no word break; the limit is {}", word_bytes,
          kMaxWordBytes);
  symbols_.clear();
  symbols_.reserve(word_bytes);
}

WordCache::WordCache(size_t text_bytes) : entries_(std::bit_ceil(std::min(text_bytes / 8, size_t{1} << 16))) {}

}  // namespace wayra::tokenizer
