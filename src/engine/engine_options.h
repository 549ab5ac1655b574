#pragma once

#include "engine/runner.h"

namespace wayra {

// The most rows of a step with drafts. On a GPU, so few cost little more than one.
inline constexpr int kMaxVerifiedRows = 8;

struct SpeculationOptions {
  bool lookup = false;           // drafts what followed the last tokens earlier in the same sequence
  const Model* draft = nullptr;  // on the same device; it must outlive the engine
  int max_tokens = 7;            // in one draft
  int min_tokens = 0;            // likewise, as far as the step has room
  bool adaptive = true;          // false drafts all it can, whether that pays or not

  bool enabled() const { return (lookup || draft != nullptr) && max_tokens > 0; }
};

struct EngineOptions {
  int context = 0;         // the most tokens in one sequence
  int pages = 0;           // in the cache; 0 is enough for one sequence
  int max_sequences = 1;   // running at once
  int kept_sequences = 0;  // of a windowed or recurrent model: how many must be able to go back to a snapshot
  CacheTypes cache_types;
  bool share_prefixes = false;  // between sequences, and after they are closed
  bool deterministic = false;   // as DeviceOptions::deterministic: what the cache holds changes no request's bits
  SpeculationOptions speculation;
};

}  // namespace wayra
