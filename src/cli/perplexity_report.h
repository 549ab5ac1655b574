#pragma once

#include <span>
#include <vector>

#include "base/moments.h"
#include "engine/scorer.h"

namespace wayra::cli {

// Prints running and final statistics on stdout, laid out as scripts that read llama-perplexity's expect.
class PerplexityReport {
 public:
  explicit PerplexityReport(bool has_base) : has_base_(has_base) {}

  void add_chunk(std::span<const TokenScore> scores);
  void finish();

 private:
  void print_comparison_row() const;
  void print_perplexities() const;
  void print_distributions();

  bool has_base_;
  int chunks_ = 0;
  Moments surprise_, base_surprise_, extra_surprise_, divergence_, same_top_;
  Moments shift_, squared_shift_;  // of the right token's probability, in percent
  std::vector<double> divergences_, shifts_;
};

}  // namespace wayra::cli
