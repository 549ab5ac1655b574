#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "base/atomic_file.h"
#include "base/thread_pool.h"
#include "engine/base_logits.h"
#include "engine/runner.h"

namespace wayra {

// How well one token was predicted, in nats. The last three need a base model.
struct TokenScore {
  double surprise = 0;  // minus the log of its probability
  double base_surprise = 0;
  double divergence = 0;  // Kullback-Leibler, from the base's distribution
  bool same_top = false;  // both think the same token likeliest
};

struct ScorerOptions {
  std::optional<int32_t> bos;  // replaces each chunk's first token
  CacheTypes cache_types;
  int threads = 0;
  const BaseLogits* base = nullptr;  // to compare with
  AtomicFile* save = nullptr;        // gets rows of BaseLogits
};

// Scores a model's predictions of a text, a chunk at a time.
class Scorer {
 public:
  Scorer(const Model& model, Device& device, const ChunkedText& text, const ScorerOptions& options);

  std::vector<TokenScore> score(size_t chunk);

 private:
  struct Piece {
    StepResult result;
    int first = 0;  // the position of its first output
    int outputs = 0;
  };

  Piece launch(std::span<const int32_t> tokens, int position, int count);
  void score_piece(Piece& piece, size_t chunk, std::span<TokenScore> scores);

  const ChunkedText& text_;
  ScorerOptions options_;
  size_t vocabulary_;
  Runner runner_;
  ThreadPool threads_;
  std::vector<int32_t> pages_;
};

}  // namespace wayra
