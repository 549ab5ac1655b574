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

  std::string joined;
  for (size_t rank = 0; rank < merges->size(); ++rank) {
    const std::string_view merge = (*merges)[rank];
    const size_t space = merge.find(' ', 1);
    require(space != std::string_view::npos, "{}: entry {} is not two tokens with a space between", keys::kMerges,
            rank);
    joined.clear();
    if (!append_unspelled(merge.substr(0, space), spelling, joined)) continue;
    const size_t left_size = joined.size();
    if (!append_unspelled(merge.substr(space + 1), spelling, joined)) continue;

    const std::string_view bytes = joined;
    const TokenId left = vocabulary.find(bytes.substr(0, left_size));
    const TokenId right = vocabulary.find(bytes.substr(left_size));
    const TokenId result = vocabulary.find(bytes);
    // This also leaves out a merge that would make a control token.
    if (left == kNoToken || right == kNoToken || result == kNoToken) continue;
    table_.insert(left, right, {static_cast<uint32_t>(rank), result});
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
