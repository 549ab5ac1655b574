// Random bytes seldom leave JSON well formed, and then only the JSON library is tested. So most of these mutations
// change a whole value or member, wherever in the input the JSON lies; the rest are libFuzzer's own.

#include <algorithm>
#include <array>
#include <cstdint>
#include <random>
#include <string>
#include <string_view>
#include <vector>

extern "C" size_t LLVMFuzzerMutate(uint8_t* data, size_t size, size_t max_size);

namespace {

constexpr auto kNumbers = std::to_array<std::string_view>({"0",
                                                           "1",
                                                           "2",
                                                           "3",
                                                           "4",
                                                           "8",
                                                           "64",
                                                           "-1",
                                                           "0.5",
                                                           "1e-40",
                                                           "1e38",
                                                           "1e300",
                                                           "-1e300",
                                                           "4096",
                                                           "65536",
                                                           "4194303",
                                                           "16777216",
                                                           "2147483647",
                                                           "2147483648",
                                                           "4294967295",
                                                           "9223372036854775807",
                                                           "18446744073709551615"});
constexpr auto kOthers = std::to_array<std::string_view>(
    {"null", "true", "false", "[]", "{}", "[[]]", "[{}]", "[null]", R"("")", R"("\u0000")", R"("../é")"});

// A member is [key, end) and its value [begin, end). An array's item has no key.
struct Place {
  size_t key, begin, end;
};

// Lenient: whatever is not JSON gives places that are merely of no use.
std::vector<Place> find_values(std::string_view text) {
  std::vector<Place> places;
  std::vector<Place> open;
  size_t key = text.npos;
  for (size_t at = 0; at < text.size(); ++at) {
    const Place here{std::min(key, at), at, at + 1};
    if (text[at] == '{' || text[at] == '[') {
      open.push_back(here);
    } else if (open.empty() || std::string_view(" \n,:").find(text[at]) != text.npos) {
      continue;
    } else if (text[at] == '}' || text[at] == ']') {
      places.push_back({open.back().key, open.back().begin, at + 1});
      open.pop_back();
    } else if (text[at] == '"') {
      for (++at; at < text.size() && text[at] != '"'; ++at) at += text[at] == '\\';
      if (at + 1 >= text.size()) break;
      if (text[at + 1] == ':') {
        key = here.begin;
        continue;
      }
      places.push_back({here.key, here.begin, at + 1});
    } else {
      at = std::min(text.find_first_of(" \n,]}", at), text.size()) - 1;
      places.push_back({here.key, here.begin, at + 1});
    }
    key = text.npos;
  }
  return places;
}

std::string with_bytes_mutated(std::string text) {
  constexpr size_t kGrowth = 40;
  const size_t size = text.size();
  text.resize(size + kGrowth);
  text.resize(LLVMFuzzerMutate(reinterpret_cast<uint8_t*>(text.data()), size, text.size()));
  return text;
}

void mutate(std::string& text, const std::vector<Place>& places, std::minstd_rand& random) {
  const auto any_of = [&](const auto& choices) { return choices[random() % choices.size()]; };
  const auto part = [&](size_t begin, size_t end) { return text.substr(begin, end - begin); };
  const auto put = [&](size_t begin, size_t end, std::string_view other) { text.replace(begin, end - begin, other); };
  const auto [key, begin, end] = any_of(places);
  const Place other = any_of(places);
  const bool is_string = text[begin] == '"';
  switch (random() % 8) {
    case 0:
      return put(begin, end, any_of(kOthers));
    case 1:
      return put(begin, end, part(other.begin, other.end));
    case 2:
      return put(key, end + (text[end] == ',' ? 1 : 0), "");
    case 3:
      return put(end, end,
                 "," + ((key == begin) == (other.key == other.begin) ? part(other.key, other.end) : part(key, end)));
    case 4:
      if (key + 3 < begin) {  // another key, which a dictionary or the code's comparisons may supply
        const size_t quote = text.rfind('"', begin - 1);
        return put(key + 1, quote, with_bytes_mutated(random() % 2 == 0 ? part(key + 1, quote) : ""));
      }
      return put(begin, end, "[" + part(begin, end) + "]");
    default:
      if (is_string) return put(begin + 1, end - 1, with_bytes_mutated(part(begin + 1, end - 1)));
      return put(begin, end, any_of(kNumbers));
  }
}

}  // namespace

extern "C" size_t LLVMFuzzerCustomMutator(uint8_t* data, size_t size, size_t max_size, unsigned seed) {
  std::minstd_rand random(seed);
  std::string text(data, data + size);
  const std::vector<Place> places = find_values(text);
  if (places.empty() || random() % 5 == 0) return LLVMFuzzerMutate(data, size, max_size);
  mutate(text, places, random);
  if (text.size() > max_size) return LLVMFuzzerMutate(data, size, max_size);
  std::ranges::copy(text, data);
  return text.size();
}
