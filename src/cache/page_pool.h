#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

namespace wayra {

// One sequence's pages, in the order of its positions.
using PageList = std::vector<int32_t>;

// Hands out the numbers of the KV cache's pages. A page that was used before goes out ahead of a fresh one, so the
// memory that is touched follows the peak of use and not the size of the cache.
class PagePool {
 public:
  explicit PagePool(size_t pages) : size_(pages) {}

  size_t size() const { return size_; }
  size_t available() const { return size_ - touched_ + returned_.size(); }

  // Takes or returns pages at the end of `list`. Throws, changing nothing, if too few are available.
  void resize(PageList& list, size_t pages);

  // For a page that has left its list in another way.
  void give_back(int32_t page) { returned_.push_back(page); }

 private:
  size_t size_;
  size_t touched_ = 0;  // pages from this number on were never handed out
  std::vector<int32_t> returned_;
};

// A pool whose numbers may have several holders.
class SharedPool {
 public:
  explicit SharedPool(size_t size) : pool_(size), holders_(size) {}

  size_t size() const { return pool_.size(); }
  size_t available() const { return pool_.available(); }
  int holders(int32_t number) const { return holders_[number]; }

  int32_t take();  // throws if none is available
  void hold(int32_t number) { ++holders_[number]; }
  void release(int32_t number);

 private:
  PagePool pool_;
  std::vector<int> holders_;
};

}  // namespace wayra
