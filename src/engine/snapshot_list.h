#pragma once

#include <memory>
#include <vector>

#include "cache/prefix_cache.h"
#include "cache/rolling_cache.h"

namespace wayra {

// The positions from which one sequence of a windowed or recurrent model can go on.
class SnapshotList {
 public:
  // Its position is not below any other's. A `passing` one lasts only until a later one can take its place.
  void add(std::shared_ptr<Snapshot> snapshot, bool passing);

  // Drops the passing ones before the last that lies below `length`.
  void drop_passed(int length);

  // Keeps those that can be resumed from, up to `position`, and returns the last one's position or 0.
  int rewind(int position, const PageTable& table);

  // From the last one, which `rewind` has left; it then lasts.
  void resume(RollingCache& cache, Rolling& rolling);

  // Offers other sequences those that end at one of the table's shared pages.
  void publish(PrefixCache& cache, const PageTable& table, bool passing_too) const;

 private:
  struct Entry {
    std::shared_ptr<Snapshot> snapshot;
    bool passing;
  };

  std::vector<Entry> entries_;  // by rising position
};

}  // namespace wayra
