#include "hub/listing.h"

#include "base/printable.h"
#include "formats/json.h"

namespace wayra::hub {
namespace {

using Json = nlohmann::json;

constexpr size_t kNone = std::string::npos;
constexpr size_t kGitHashDigits = 40;
constexpr size_t kSha256Digits = 64;

bool is_hex(std::string_view text, size_t digits) {
  return text.size() == digits && text.find_first_not_of("0123456789abcdef") == kNone;
}

bool stays_inside(const std::string& name) {
  const std::string padded = '/' + name + '/';
  return padded.find("//") == kNone && padded.find("/../") == kNone && padded.find("/./") == kNone &&
         name.find('\0') == kNone;
}

Json parse_or_null(std::string_view body) {
  try {
    return parse_json(body, "the reply");
  } catch (const Error&) {
    return {};
  }
}

}  // namespace

bool read_commit(std::string_view body, Listing& listing) try {
  listing.commit = parse_or_null(body).at("sha");
  require(is_hex(listing.commit, kGitHashDigits), "the hub gives '{}' as a commit, which is not a hash",
          printable(listing.commit));
  return true;
} catch (const Json::exception&) {
  return false;
}

bool add_files(std::string_view body, Listing& listing) try {
  const Json page = parse_or_null(body);
  for (const Json& entry : page.get_ref<const Json::array_t&>()) {
    if (entry.at("type") != "file") continue;
    const Json& content = entry.contains("lfs") && entry.at("lfs").is_object() ? entry.at("lfs") : entry;
    if (!content.at("size").is_number_unsigned()) return false;
    const RemoteFile file{entry.at("path"), content.at("size"), content.at("oid")};
    require(stays_inside(file.name), "the hub lists a file named '{}', which would lie outside the cache",
            printable(file.name));
    listing.files[file.name] = file;
  }
  return true;
} catch (const Json::exception&) {
  return false;
}

std::string next_page(const std::string& link) {
  const size_t relation = link.find("rel=\"next\"");
  const size_t start = link.rfind('<', relation);
  return relation == kNone || start == kNone ? "" : link.substr(start + 1, link.find('>', start) - start - 1);
}

bool is_checksum(std::string_view text) { return is_hex(text, kGitHashDigits) || is_hex(text, kSha256Digits); }

}  // namespace wayra::hub
