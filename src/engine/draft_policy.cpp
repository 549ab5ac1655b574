#include "engine/draft_policy.h"

#include <algorithm>
#include <cmath>
#include <utility>

namespace wayra {
namespace {

constexpr int kShortestMatch = 2;
constexpr int kLongestMatch = 16;  // a longer one predicts no better, and the search may stop

constexpr double kPriorWeight = 2;     // in trials
constexpr double kKeptPerDraft = 0.9;  // of the counts
constexpr double kKeptPerSkip = 0.98;  // of the counts
constexpr double kCostKeptPerSkip = 0.997;
constexpr double kCostSmoothing = 0.2;
constexpr double kRequiredGain = 1.05;  // a draft also keeps the next step from being queued early

constexpr size_t kFewestPlainSteps = 3;
constexpr size_t kMostPlainSteps = 5;
constexpr int kDraftsPerPlainStep = 24;

}  // namespace

Lookup look_up(std::span<const int32_t> tokens) {
  const auto size = static_cast<int>(tokens.size());
  Lookup best;
  for (int next = size - 1; next > 0 && best.matched < kLongestMatch; --next) {
    int matched = 0;
    while (matched < std::min(next, kLongestMatch) && tokens[next - 1 - matched] == tokens[size - 1 - matched])
      ++matched;
    if (matched >= kShortestMatch && matched > best.matched) best = {matched, next};
  }
  return best;
}

double Acceptance::rate() const { return (hits_ + prior_ * kPriorWeight) / (trials_ + kPriorWeight); }

void Acceptance::record(int drafted, int accepted) {
  hits_ = hits_ * kKeptPerDraft + accepted;
  trials_ = trials_ * kKeptPerDraft + std::min(accepted + 1, drafted);  // those after a miss were not tried
}

void Acceptance::skip() {
  hits_ *= kKeptPerSkip;
  trials_ *= kKeptPerSkip;
}

void PlainTime::record(int sequences, double seconds) {
  if (std::exchange(sequences_, sequences) != sequences) recent_.clear();
  if (recent_.size() == kMostPlainSteps) recent_.erase(recent_.begin());
  recent_.push_back(seconds);
  drafts_since_ = 0;
}

bool PlainTime::is_known(int sequences) const {
  return sequences == sequences_ && recent_.size() >= kFewestPlainSteps && drafts_since_ < kDraftsPerPlainStep;
}

// The median, since a step that is compiled or interrupted is slow, and the one queued behind it then seems quick.
double PlainTime::seconds() const {
  std::vector<double> sorted = recent_;
  std::ranges::sort(sorted);
  return sorted.at(sorted.size() / 2);
}

void DraftCost::record(int drafted, double seconds, double plain_seconds) {
  // The bound blunts a step that had to be compiled, or was interrupted.
  const double sample = std::clamp((seconds / plain_seconds - 1) / drafted, 0.0, 2 * per_token_ + 0.2);
  per_token_ = std::lerp(per_token_, sample, kCostSmoothing);
}

void DraftCost::skip() { per_token_ *= kCostKeptPerSkip; }

int DraftCost::best_length(double acceptance, int shortest, int longest) const {
  int best = 0;
  double best_gain = kRequiredGain;
  double tokens = 1;
  double reached = 1;
  for (int length = 1; length <= longest; ++length) {
    reached *= acceptance;
    tokens += reached;
    if (const double gain = tokens / (1 + length * per_token_); length >= shortest && gain > best_gain) {
      best_gain = gain;
      best = length;
    }
  }
  return best;
}

}  // namespace wayra
