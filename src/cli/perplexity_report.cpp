#include "cli/perplexity_report.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <string>

namespace wayra::cli {
namespace {

// A value and its standard error.
struct Estimate {
  double value, error;
};

Estimate mean(const Moments& values) { return {values.mean(), values.error_of_mean()}; }

Estimate exp_of_mean(const Moments& logs) {
  return {std::exp(logs.mean()), std::exp(logs.mean()) * logs.error_of_mean()};
}

Estimate root_of_mean(const Moments& squares) {
  const double root = std::sqrt(squares.mean());
  return {root, root > 0 ? squares.error_of_mean() / (2 * root) : 0};
}

std::string show(const Estimate& estimate, int width, int decimals) {
  return fmt::format("{0:{2}.{3}f} ± {1:{2}.{3}f}", estimate.value, estimate.error, width, decimals);
}

double percentile(const std::vector<double>& sorted, double percent) {
  const double place = percent / 100 * static_cast<double>(sorted.size() - 1);
  const auto below = static_cast<size_t>(place);
  return std::lerp(sorted[below], sorted[std::min(below + 1, sorted.size() - 1)], place - static_cast<double>(below));
}

std::string percentile_name(double percent) {
  if (percent == 100) return "Maximum";
  if (percent == 0) return "Minimum";
  return percent == 50 ? "Median" : fmt::format("{:4.1f}%", percent);
}

}  // namespace

void PerplexityReport::add_chunk(std::span<const TokenScore> scores) {
  ++chunks_;
  for (const TokenScore& score : scores) {
    surprise_.add(score.surprise);
    if (!has_base_) continue;
    const double shift = 100 * (std::exp(-score.surprise) - std::exp(-score.base_surprise));
    base_surprise_.add(score.base_surprise);
    extra_surprise_.add(score.surprise - score.base_surprise);
    divergence_.add(score.divergence);
    same_top_.add(score.same_top ? 100 : 0);
    shift_.add(shift);
    squared_shift_.add(shift * shift);
    divergences_.push_back(score.divergence);
    shifts_.push_back(shift);
  }
  if (has_base_) {
    print_comparison_row();
  } else {
    fmt::print("[{}]{:.4f},", chunks_, std::exp(surprise_.mean()));
  }
  std::fflush(stdout);
}

void PerplexityReport::finish() {
  if (has_base_) {
    print_perplexities();
    print_distributions();
  } else {
    const Estimate perplexity = exp_of_mean(surprise_);
    fmt::print("\nFinal estimate: PPL = {:.4f} +/- {:.5f}\n", perplexity.value, perplexity.error);
  }
}

void PerplexityReport::print_comparison_row() const {
  if (chunks_ == 1) {
    fmt::print("chunk{:>16}{:>35}{:>23}{:>20}{:>22}\n", "PPL", "ln(PPL(Q)/PPL(base))", "KL Divergence", "Δp RMS",
               "Same top p");
  }
  fmt::print("{:4}    {}    {}    {}    {} %    {} %\n", chunks_, show(exp_of_mean(surprise_), 9, 4),
             show(mean(extra_surprise_), 10, 5), show(mean(divergence_), 10, 5),
             show(root_of_mean(squared_shift_), 6, 3), show(mean(same_top_), 6, 3));
}

void PerplexityReport::print_perplexities() const {
  const Estimate ours = exp_of_mean(surprise_);
  const Estimate base = exp_of_mean(base_surprise_);
  const double covariance = (surprise_.variance() + base_surprise_.variance() - extra_surprise_.variance()) / 2;
  const double correlation = covariance / (surprise_.deviation() * base_surprise_.deviation());
  const double gap_variance =
      ours.error * ours.error + base.error * base.error - 2 * correlation * ours.error * base.error;
  const auto line = [](const char* name, const Estimate& estimate) {
    fmt::print("{:30}: {}\n", name, show(estimate, 10, 6));
  };
  fmt::print("\n====== Perplexity statistics ======\n");
  line("Mean PPL(Q)", ours);
  line("Mean PPL(base)", base);
  fmt::print("Cor(ln(PPL(Q)), ln(PPL(base))): {:6.2f}%\n", 100 * correlation);
  line("Mean ln(PPL(Q)/PPL(base))", mean(extra_surprise_));
  line("Mean PPL(Q)/PPL(base)", exp_of_mean(extra_surprise_));
  line("Mean PPL(Q)-PPL(base)", {ours.value - base.value, std::sqrt(std::max(0.0, gap_variance))});
}

void PerplexityReport::print_distributions() {
  std::ranges::sort(divergences_);
  fmt::print("\n====== KL divergence statistics ======\nMean    KLD: {}\n", show(mean(divergence_), 10, 6));
  for (const double percent : {100.0, 99.9, 99.0, 95.0, 90.0, 50.0, 10.0, 5.0, 1.0, 0.1, 0.0}) {
    fmt::print("{:7} KLD: {:10.6f}\n", percentile_name(percent), percentile(divergences_, percent));
  }
  std::ranges::sort(shifts_);
  fmt::print("\n====== Token probability statistics ======\nMean    Δp: {} %\n", show(mean(shift_), 6, 3));
  for (const double percent : {100.0, 99.9, 99.0, 95.0, 90.0, 75.0, 50.0, 25.0, 10.0, 5.0, 1.0, 0.1, 0.0}) {
    fmt::print("{:7} Δp: {:6.3f}%\n", percentile_name(percent), percentile(shifts_, percent));
  }
  fmt::print("RMS Δp    : {} %\nSame top p: {} %\n", show(root_of_mean(squared_shift_), 6, 3),
             show(mean(same_top_), 6, 3));
}

}  // namespace wayra::cli
