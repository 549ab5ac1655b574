// An input is what a user and a hub say, in parts (see parts.h): owner/name:quant, the reply about the revision, a page
// of files, its Link header, and a Location header. No request is made.

#include <algorithm>
#include <cstdlib>

#include "base/error.h"
#include "hub/cache.h"
#include "hub/listing.h"
#include "hub/url.h"
#include "parts.h"

namespace {

using namespace wayra;

// In the repository's own folder, whatever the names hold.
void check_inside(const std::filesystem::path& path) {
  if (!path.native().starts_with("/cache/models--") || path != path.lexically_normal()) std::abort();
}

void check_files(std::string_view wanted, std::string_view revision, std::string_view page) try {
  const hub::Spec spec = hub::Spec::parse(wanted);
  hub::Listing listing;
  if (!hub::read_commit(revision, listing) || !hub::add_files(page, listing)) return;
  std::set<std::string> names;
  for (const auto& [name, file] : listing.files) names.insert(name);
  const auto open = [](const std::string&) -> std::filesystem::path { fail("safetensors_fuzz reads the index"); };
  const hub::Cache cache("/cache", spec.repository);
  for (const std::string& name : hub::select_files(names, spec.quant, open).files) {
    check_inside(cache.in_snapshot(listing.commit, name));
    if (const hub::RemoteFile& file = listing.files.at(name); hub::is_checksum(file.hash))
      check_inside(cache.blob(file));
  }
} catch (const Error&) {
  return;
}

void check_links(const std::string& link, std::string_view location) try {
  const hub::Url start = hub::Url::parse("https://hub.invalid/a/b?c", "");
  const hub::Url url = start.resolve(hub::next_page(link)).resolve(location);
  // The token goes by the origin, and the target goes into the request's first line.
  if (url.origin() == start.origin() && (url.host != start.host || url.port != start.port || !url.secure)) std::abort();
  if (std::ranges::any_of(url.target, [](unsigned char byte) { return byte <= ' '; })) std::abort();
} catch (const Error&) {
  return;
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  const std::vector<std::string_view> parts = fuzz::split_parts(fuzz::as_text(data, size), 5);
  check_files(parts[0], parts[1], parts[2]);
  check_links(std::string(parts[3]), parts[4]);
  return 0;
}
