#include "hub/repository.h"

#include "base/printable.h"
#include "hub/environment.h"

namespace wayra::hub {
namespace {

constexpr size_t kNone = std::string::npos;
constexpr size_t kMaxListingBytes = size_t{128} << 20;  // of all its pages
constexpr int kMaxPages = 200;                          // of 1,000 files
constexpr std::chrono::seconds kDownloadPatience{60};

}  // namespace

Repository::Repository(std::string name) : name_(std::move(name)), endpoint_(endpoint()), token_(access_token()) {}

Request Repository::request(const std::string& path, std::chrono::seconds patience) const {
  return {.url = endpoint_.resolve(endpoint_.target + path),
          .token = token_,
          .token_origin = endpoint_.origin(),
          .patience = patience};
}

Request Repository::request_for(const std::string& commit, const RemoteFile& file) const {
  return request(fmt::format("{}/resolve/{}/{}", name_, commit, encode_path(file.name)), kDownloadPatience);
}

Repository::Page Repository::read(Request request, size_t& bytes_read) const {
  Page page;
  request.on_body = [&](std::string_view bytes) {
    bytes_read += bytes.size();
    require(bytes_read <= kMaxListingBytes, "the list of files is over the limit of {} MiB", kMaxListingBytes >> 20);
    page.body += bytes;
  };
  const Reply reply = get(request);
  check(reply);
  if (const std::string next = next_page(reply.header("link")); !next.empty()) page.next = reply.url.resolve(next);
  return page;
}

Listing Repository::list(std::chrono::seconds patience) const {
  const auto expect = [&](bool understood) {
    require(understood,
            "{} does not answer as a Hugging Face hub does; check HF_ENDPOINT, and whether the network wants a login",
            endpoint_.origin());
  };
  Listing listing;
  size_t bytes_read = 0;
  const Page revision = read(request(fmt::format("api/models/{}/revision/main", name_), patience), bytes_read);
  expect(read_commit(revision.body, listing));
  Request tree = request(fmt::format("api/models/{}/tree/{}?recursive=true", name_, listing.commit), patience);
  for (int count = 0; count < kMaxPages; ++count) {
    const Page page = read(tree, bytes_read);
    expect(add_files(page.body, listing));
    if (!page.next) return listing;
    tree.url = *page.next;
  }
  fail("the list of files runs over {} pages", kMaxPages);
}

std::string Repository::access_advice() const {
  return fmt::format("ask for access at {}{}{}, and set HF_TOKEN to a token of that account", endpoint_.origin(),
                     endpoint_.target, name_);
}

void Repository::check_access(const RemoteFile& file) const {
  require(!file.hash.starts_with('*'), "the repository is gated; {}", access_advice());
  require(is_checksum(file.hash), "the hub gives '{}' as a checksum, which is not a hash", printable(file.hash));
}

void Repository::check(const Reply& reply) const {
  if (reply.succeeded()) return;
  const std::string remark = reply.header("x-error-message");
  const std::string status =
      fmt::format("HTTP {} from {}{}{}", reply.status, reply.url.host, remark.empty() ? "" : ": ", printable(remark));
  if (reply.status >= 500) throw NetworkError(fmt::format("the server failed ({}); try again later", status));
  require(reply.status != 407, "the proxy wants a user name and password (HTTP 407); put them in its address");
  if (reply.status == 429) {
    const std::string seconds = reply.header("retry-after");
    const bool timed = !seconds.empty() && seconds.find_first_not_of("0123456789") == kNone;
    fail("too many requests ({}); try again {}{}", status, timed ? "in " + printable(seconds) + " seconds" : "later",
         token_.empty() ? ", or set HF_TOKEN for a higher limit" : "");
  }
  if (reply.url.origin() == endpoint_.origin()) {
    require(reply.header("x-error-code") != "GatedRepo", "the repository is gated ({}); {}", status, access_advice());
    // To a stranger, the hub does not tell a private repository from a missing one.
    require(reply.status != 401 || !token_.empty(),
            "no such repository, or a private one ({}); check the name, or set HF_TOKEN", status);
    require(reply.status != 401, "the access token was refused ({}); check HF_TOKEN or the token file", status);
    require(reply.status != 403, "access is forbidden ({}); {}", status, access_advice());
    require(reply.status != 404, "not found ({}); check the name, and for a private repository HF_TOKEN", status);
  }
  fail("the request was refused ({})", status);
}

}  // namespace wayra::hub
