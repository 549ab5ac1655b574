#pragma once

#include <cstddef>
#include <cstdint>
#include <list>
#include <memory>
#include <vector>

#include "cache/page_pool.h"

namespace wayra {

struct RollingSizes {
  int window = 0;  // in tokens, if there are window pages
  int window_pages = 0;
  int state_slots = 0;

  bool any() const { return window_pages > 0 || state_slots > 0; }
};

// What a sequence holds that describes only its latest position.
struct Rolling {
  PageList pages;         // of windowed layers, in the order of its positions
  size_t first_page = 0;  // those before it have been given back
  int32_t slot = -1;      // of its recurrent states; -1 before its first token
};

class RollingCache;

// A Rolling as it was at one position, from which a sequence can go on. It may be evicted whenever room is needed.
class Snapshot {
 public:
  Snapshot(RollingCache& cache, Rolling held, int position);
  Snapshot(const Snapshot&) = delete;
  Snapshot& operator=(const Snapshot&) = delete;
  ~Snapshot() { evict(); }

  int position() const { return position_; }
  bool evicted() const { return cache_ == nullptr; }

 private:
  friend class RollingCache;

  void evict();

  RollingCache* cache_;
  Rolling held_;
  int position_;
  std::list<Snapshot*>::iterator place_;
};

// The pages of windowed layers and the slots of recurrent states. Nothing is ever copied: a snapshot shares what its
// sequence holds, and the sequence's next step loads that state and saves into another slot.
class RollingCache {
 public:
  RollingCache(const RollingSizes& sizes, int page_tokens);
  RollingCache(const RollingCache&) = delete;
  RollingCache& operator=(const RollingCache&) = delete;

  bool has_states() const { return slots_.size() > 0; }
  size_t free_pages() const { return pages_.available(); }
  size_t free_slots() const { return slots_.available(); }

  // Keeps the pages that the positions from `first` up to `end` read and write, and no others.
  void move_window(Rolling& rolling, int first, int end);

  // Gives it a slot that the step being filled may write. If there is none, there will be one in a later step.
  bool own_slot(Rolling& rolling);

  // As many as can be had, up to `count`, for the step being filled.
  std::vector<int32_t> lend_slots(int count);
  void move_to_slot(Rolling& rolling, int32_t lent);

  // Frees the slots that were lent to the last step, or that it only loaded.
  void begin_step();

  // `position` must be the one whose state the slot holds, and its window must not have been left.
  std::shared_ptr<Snapshot> take_snapshot(const Rolling& rolling, int position);
  void resume(Rolling& rolling, Snapshot& snapshot);
  void release(Rolling& rolling);

 private:
  friend class Snapshot;

  size_t first_page(int position) const;
  size_t end_page(int position) const;
  void hold(const Rolling& rolling);
  bool evict_oldest();

  int window_, page_tokens_;
  SharedPool pages_, slots_;
  std::vector<int32_t> step_slots_;
  std::list<Snapshot*> snapshots_;  // the longest unused first
};

}  // namespace wayra
