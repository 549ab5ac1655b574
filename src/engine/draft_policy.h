#pragma once

#include <cstdint>
#include <span>
#include <vector>

namespace wayra {

// What followed the latest of the longest earlier occurrences of a text's ending.
struct Lookup {
  int matched = 0;  // tokens of the ending; 0 if too few
  int next = 0;     // the position after that occurrence
};

Lookup look_up(std::span<const int32_t> tokens);

// The chance that a drafted token is right if those before it are, from recent drafts.
class Acceptance {
 public:
  explicit Acceptance(double prior) : prior_(prior) {}

  double rate() const;
  void record(int drafted, int accepted);
  void skip();  // drifts back to the prior, so that drafting is tried again

 private:
  double prior_;
  double hits_ = 0, trials_ = 0;
};

// The time of a step with no drafts, which depends on how many sequences it has.
class PlainTime {
 public:
  void record(int sequences, double seconds);
  void record_draft() { ++drafts_since_; }

  // False asks for a plain step.
  bool is_known(int sequences) const;
  double seconds() const;

 private:
  int sequences_ = 0;
  std::vector<double> recent_;
  int drafts_since_ = 0;
};

// What drafting costs on this device, from the times of recent steps.
class DraftCost {
 public:
  // Of a step, its drafting included.
  void record(int drafted, double seconds, double plain_seconds);
  void skip();  // forgets slowly, so that one slow spell does not end drafting for good

  // The length that gives the most tokens a second; 0 if none beats a plain step.
  int best_length(double acceptance, int shortest, int longest) const;

 private:
  double per_token_ = 0.1;  // in plain steps
};

}  // namespace wayra
