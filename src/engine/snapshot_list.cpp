#include "engine/snapshot_list.h"

#include <utility>

#include "wayra/ops.h"

namespace wayra {

void SnapshotList::add(std::shared_ptr<Snapshot> snapshot, bool passing) {
  std::erase_if(entries_, [](const Entry& entry) { return entry.snapshot->evicted(); });
  if (entries_.empty() || entries_.back().snapshot->position() < snapshot->position()) {
    entries_.push_back({std::move(snapshot), passing});
  }
}

void SnapshotList::drop_passed(int length) {
  int last = 0;
  for (const Entry& entry : entries_) {
    if (entry.snapshot->position() < length) last = entry.snapshot->position();
  }
  std::erase_if(entries_, [&](const Entry& entry) { return entry.passing && entry.snapshot->position() < last; });
}

int SnapshotList::rewind(int position, const PageTable& table) {
  std::erase_if(entries_, [&](const Entry& entry) {
    const int at = entry.snapshot->position();
    // A shared page cannot be written on from its middle.
    const bool in_shared_page = at % kPageTokens != 0 && std::cmp_less(at / kPageTokens, table.shared);
    return at > position || in_shared_page || entry.snapshot->evicted();
  });
  return entries_.empty() ? 0 : entries_.back().snapshot->position();
}

void SnapshotList::resume(RollingCache& cache, Rolling& rolling) {
  if (entries_.empty()) return;
  entries_.back().passing = false;
  cache.resume(rolling, *entries_.back().snapshot);
}

void SnapshotList::publish(PrefixCache& cache, const PageTable& table, bool passing_too) const {
  for (const auto& [snapshot, passing] : entries_) {
    const auto pages = static_cast<size_t>(snapshot->position() / kPageTokens);
    if (snapshot->position() % kPageTokens != 0 || pages > table.shared || (passing && !passing_too)) continue;
    std::shared_ptr<Snapshot>& offered = cache.snapshot_after(table.pages[pages - 1]);
    if (!offered || offered->evicted()) offered = snapshot;
  }
}

}  // namespace wayra
