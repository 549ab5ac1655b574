#include "hub/download.h"

#include "base/printable.h"
#include "hub/cache.h"
#include "hub/environment.h"
#include "hub/repository.h"
#include "hub/transfer.h"

namespace wayra::hub {
namespace {

namespace fs = std::filesystem;

constexpr std::chrono::seconds kPatience{30};
// With a model at hand, the hub is asked only whether there is a newer one.
constexpr std::chrono::seconds kPatienceWhenCached{2};

void report_other_process(const RemoteFile& file, const Cache& cache, const ProgressCallback& on_progress) {
  std::error_code absent;
  const uint64_t size = fs::file_size(incomplete(cache.blob(file)), absent);
  if (on_progress && (absent || size < file.size)) on_progress({printable(file.name), absent ? 0 : size, file.size});
}

fs::path download(const Repository& repository, const Listing& listing, const std::string& quant, const Cache& cache,
                  const ProgressCallback& on_progress) {
  const auto fetch = [&](const std::string& name) {
    const RemoteFile& file = listing.files.at(name);
    if (fs::path present = cache.in_snapshot(listing.commit, name); has_size(present, file.size)) return present;
    try {
      repository.check_access(file);
      const Descriptor lock = cache.lock(file, [&] { report_other_process(file, cache, on_progress); });
      if (!has_size(cache.blob(file), file.size)) {
        transfer(repository, listing.commit, file, cache.blob(file), on_progress);
      }
    } catch (const Error& error) {
      fail("{}: {}", printable(name), error.what());
    }
    return cache.blob(file);
  };

  std::set<std::string> names;
  for (const auto& [name, file] : listing.files) names.insert(name);
  const Selection selection = select_files(names, quant, fetch);
  for (const std::string& name : selection.files) fetch(name);
  // Only now does the snapshot change, and its weights come last: it never looks whole before it is.
  for (const std::string& name : selection.files) cache.link(listing.commit, listing.files.at(name));
  cache.set_main(listing.commit);
  return cache.entry(listing.commit, selection);
}

fs::path locate(const Spec& spec, const ProgressCallback& on_progress) {
  const Cache cache(cache_folder(), spec.repository);
  const std::optional<fs::path> cached = cache.find(spec.quant);
  if (offline()) {
    if (!cached) fail("it is not in {}, and HF_HUB_OFFLINE forbids a download", cache_folder().native());
    return *cached;
  }
  const Repository repository(spec.repository);
  Listing listing;
  try {
    listing = repository.list(cached ? kPatienceWhenCached : kPatience);
  } catch (const Error&) {
    if (!cached) throw;
    return *cached;
  }
  return download(repository, listing, spec.quant, cache, on_progress);
}

}  // namespace

fs::path download_model(std::string_view spec, const ProgressCallback& on_progress) {
  const Spec parsed = Spec::parse(spec);
  try {
    return locate(parsed, on_progress);
  } catch (const Error& error) {
    fail("{}: {}", parsed.repository, error.what());
  }
}

}  // namespace wayra::hub
