#pragma once

#include <compare>
#include <cstddef>
#include <cstdint>
#include <list>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <unordered_map>
#include <vector>

#include "cache/page_pool.h"

namespace wayra {

class Snapshot;

struct PageTable {
  PageList pages;
  size_t shared = 0;  // this many at the front are in the tree, and must not be written

  std::optional<int32_t> last_shared() const { return shared > 0 ? std::optional(pages[shared - 1]) : std::nullopt; }
};

// What a full page holds, given the pages before it.
struct PageContent {
  std::span<const int32_t> tokens;
  int variant = 0;  // tells apart pages whose tokens were computed in different ways
};

// The pages of the KV cache, with a tree of those that sequences may share. A page in the tree stays there after its
// last holder has gone, until its room is needed: the longest unused goes first.
class PrefixCache {
 public:
  explicit PrefixCache(size_t pages) : pool_(pages) {}

  size_t size() const { return pool_.size(); }
  size_t unheld() const { return unheld_.size(); }  // in the tree, but in no table
  size_t available() const { return pool_.available() + unheld(); }

  // Takes or returns pages at the end of `table`. Throws, changing nothing, if too few are available.
  void resize(PageTable& table, size_t pages);

  // The tree's page with this content after the page `parent`, or at the start if there is none.
  std::optional<int32_t> find(std::optional<int32_t> parent, const PageContent& content) const;

  // What a windowed or recurrent model needs to go on after a page of the tree; may be null.
  std::shared_ptr<Snapshot>& snapshot_after(int32_t page) { return nodes_.at(page).snapshot; }

  // If the tree has a page with this content after the table's shared ones, it takes the place of the table's own.
  bool adopt(PageTable& table, const PageContent& content);

  // Shares the table's first page of its own, or adopts its twin.
  void publish(PageTable& table, const PageContent& content);

 private:
  struct Edge {
    int32_t parent;
    int variant;
    std::vector<int32_t> tokens;

    auto operator<=>(const Edge&) const = default;
  };

  struct Node {
    std::map<Edge, int32_t>::iterator edge;
    int holders = 0;
    std::list<int32_t>::iterator place;  // in `unheld_`, while it has no holder
    std::shared_ptr<Snapshot> snapshot;
  };

  static Edge edge_after(std::optional<int32_t> parent, const PageContent& content);
  void evict();

  PagePool pool_;
  std::map<Edge, int32_t> children_;
  std::unordered_map<int32_t, Node> nodes_;  // by page
  // The longest unused first. A table holds a whole path and lets go from its end, so children come before parents.
  std::list<int32_t> unheld_;
};

}  // namespace wayra
