#include "hub/repository.h"

#include <nlohmann/json.hpp>
#include <set>

#include "base/printable.h"
#include "base/text_file.h"
#include "hub/environment.h"

namespace wayra::hub {
namespace {

using Json = nlohmann::json;

constexpr size_t kNone = std::string::npos;
constexpr size_t kMaxJsonBytes = size_t{64} << 20;
constexpr int kMaxPages = 200;  // of 1,000 files
constexpr std::chrono::seconds kDownloadPatience{60};

bool is_hex(std::string_view text, size_t digits) {
  return text.size() == digits && text.find_first_not_of("0123456789abcdef") == kNone;
}

bool stays_inside(const std::string& name) {
  const std::string padded = '/' + name + '/';
  return padded.find("//") == kNone && padded.find("/../") == kNone && padded.find("/./") == kNone &&
         name.find('\0') == kNone;
}

void add_files(const Json& page, Listing& listing) {
  for (const Json& entry : page.get_ref<const Json::array_t&>()) {
    if (entry.at("type") != "file") continue;
    const Json& content = entry.contains("lfs") && entry.at("lfs").is_object() ? entry.at("lfs") : entry;
    const RemoteFile file{entry.at("path"), content.at("size"), content.at("oid")};
    require(stays_inside(file.name), "the hub lists a file named '{}', which would lie outside the cache",
            printable(file.name));
    listing.files[file.name] = file;
  }
}

// From a header such as: <https://...>; rel="next"
std::string next_page(const Reply& reply) {
  const std::string link = reply.header("link");
  const size_t relation = link.find("rel=\"next\"");
  const size_t start = link.rfind('<', relation);
  return relation == kNone || start == kNone ? "" : link.substr(start + 1, link.find('>', start) - start - 1);
}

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

Repository::Page Repository::read(Request request) const {
  Page page;
  request.on_body = [&body = page.body](std::string_view bytes) {
    require(body.size() + bytes.size() <= kMaxJsonBytes, "the hub's reply is over {} MiB", kMaxJsonBytes >> 20);
    body += bytes;
  };
  const Reply reply = get(request);
  check(reply);
  if (const std::string next = next_page(reply); !next.empty()) page.next = reply.url.resolve(next);
  return page;
}

Listing Repository::list(std::chrono::seconds patience) const try {
  const Page revision = read(request(fmt::format("api/models/{}/revision/main", name_), patience));
  Listing listing{.commit = Json::parse(revision.body).at("sha")};
  require(is_commit(listing.commit), "the hub gives '{}' as a commit, which is not a hash", printable(listing.commit));
  Request tree = request(fmt::format("api/models/{}/tree/{}?recursive=true", name_, listing.commit), patience);
  for (int count = 0; count < kMaxPages; ++count) {
    const Page page = read(tree);
    add_files(Json::parse(page.body), listing);
    if (!page.next) return listing;
    tree.url = *page.next;
  }
  fail("the list of files runs over {} pages", kMaxPages);
} catch (const Json::exception&) {
  fail("{} does not answer as a Hugging Face hub does; check HF_ENDPOINT, and whether the network wants a login",
       endpoint_.origin());
}

std::string Repository::access_advice() const {
  return fmt::format("ask for access at {}{}{}, and set HF_TOKEN to a token of that account", endpoint_.origin(),
                     endpoint_.target, name_);
}

void Repository::check_access(const RemoteFile& file) const {
  require(!file.hash.starts_with('*'), "the repository is gated; {}", access_advice());
  require(is_hex(file.hash, 40) || is_hex(file.hash, 64), "the hub gives '{}' as a checksum, which is not a hash",
          printable(file.hash));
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

bool is_commit(std::string_view text) { return is_hex(text, 40); }

std::vector<std::string> read_shard_names(const std::filesystem::path& index) try {
  const Json document = Json::parse(read_text_file(index, kMaxJsonBytes));
  std::set<std::string> names;
  for (const Json& name : document.at("weight_map")) names.insert(name.get<std::string>());
  return {names.begin(), names.end()};
} catch (const Json::exception& error) {
  fail("the index of the weights is malformed: {}", printable(error.what()));
}

}  // namespace wayra::hub
