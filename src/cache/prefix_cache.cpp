#include "cache/prefix_cache.h"

#include "base/error.h"

namespace wayra {

void PrefixCache::resize(PageTable& table, size_t pages) {
  require(pages <= table.pages.size() + available(), "a sequence needs {} pages of the KV cache, but only {} are left",
          pages, table.pages.size() + available());
  if (pages < table.shared) pool_.resize(table.pages, table.shared);
  for (; pages < table.shared; --table.shared) {
    Node& node = nodes_.at(table.pages.back());
    if (--node.holders == 0) node.place = unheld_.insert(unheld_.end(), table.pages.back());
    table.pages.pop_back();
  }
  while (pages > table.pages.size() + pool_.available()) evict();
  pool_.resize(table.pages, pages);
}

std::optional<int32_t> PrefixCache::find(std::optional<int32_t> parent, const PageContent& content) const {
  const auto found = children_.find(edge_after(parent, content));
  return found != children_.end() ? std::optional(found->second) : std::nullopt;
}

bool PrefixCache::adopt(PageTable& table, const PageContent& content) {
  const std::optional<int32_t> found = find(table.last_shared(), content);
  if (!found) return false;
  const int32_t page = *found;
  if (Node& node = nodes_.at(page); node.holders++ == 0) unheld_.erase(node.place);
  if (table.shared == table.pages.size()) {
    table.pages.push_back(page);
  } else {
    pool_.give_back(table.pages[table.shared]);
    table.pages[table.shared] = page;
  }
  ++table.shared;
  return true;
}

void PrefixCache::publish(PageTable& table, const PageContent& content) {
  if (adopt(table, content)) return;
  const int32_t page = table.pages.at(table.shared);
  nodes_[page] = {.edge = children_.emplace(edge_after(table.last_shared(), content), page).first, .holders = 1};
  ++table.shared;
}

PrefixCache::Edge PrefixCache::edge_after(std::optional<int32_t> parent, const PageContent& content) {
  return {parent.value_or(-1), content.variant, {content.tokens.begin(), content.tokens.end()}};
}

void PrefixCache::evict() {
  const int32_t page = unheld_.front();
  unheld_.pop_front();
  children_.erase(nodes_.at(page).edge);
  nodes_.erase(page);
  pool_.give_back(page);
}

}  // namespace wayra
