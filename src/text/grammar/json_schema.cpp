#include "text/grammar/json_schema.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "text/grammar/gbnf_writer.h"
#include "text/grammar/number_range.h"
#include "text/grammar/pattern.h"
#include "text/grammar/schema_keywords.h"
#include "text/tokenizer/unicode.h"
#include "text/utf8_stream.h"

namespace wayra {
namespace grammar {
namespace {

// Where a value stands, which decides its spelling.
enum class Place : uint8_t { json, bare_keys, tagged_object, tagged_value };

const CharacterSet kEscaped{{0, 0x1F}, {'"', '"'}, {'\\', '\\'}};
const CharacterSet kBareKeyCharacters{{'$', '$'}, {'-', '.'}, {'0', '9'}, {'A', 'Z'}, {'_', '_'}, {'a', 'z'}};

std::string dump(const Json& value) { return value.dump(-1, ' ', false, Json::error_handler_t::replace); }

class SchemaWriter {
 public:
  SchemaWriter(GbnfWriter& writer, const Json& document, const Notation& notation)
      : writer_(writer), reader_(document, writer.schema_steps), document_(document), notation_(notation) {}

  // Rules wait in a list, so that neither recursive schemas nor long chains of references recurse here.
  std::string write(Place place, Types types) try {
    std::string root = rule({reader_.join({}, document_), place, types});
    while (!pending_.empty()) {
      const auto& [value, name] = *pending_.back();
      pending_.pop_back();
      const std::string text = body(value);
      reader_.spend(text.size());
      writer_.define(name, text);
    }
    return root;
  } catch (const SchemaFault& fault) {
    throw Error(fault.message(document_));
  }

 private:
  struct Value {
    Schema schema;
    Place place;
    Types types = kAnyType;

    auto operator<=>(const Value&) const = default;
  };

  std::string rule(Value value) {
    const auto [entry, is_new] = rules_.try_emplace(std::move(value));
    if (is_new) {
      entry->second = writer_.new_name();
      pending_.push_back(&*entry);
    }
    return entry->second;
  }

  static Place inside(Place place) {
    if (place == Place::tagged_object) return Place::tagged_value;
    return place == Place::bare_keys ? place : Place::json;
  }

  std::string body(const Value& value) {
    const auto& [schema, place, wanted] = value;
    if (const Json* choice = reader_.open_choice(schema)) return choices(value, *choice);
    check_keywords(reader_, schema);
    std::string text = GbnfWriter::kNothing;
    if (const auto constants = reader_.constants(schema)) {
      for (const Json* each : *constants) text += (type_of(*each) & wanted) != 0 ? " | " + constant(*each, place) : "";
      return text;
    }
    Types types = reader_.stated_types(schema) & wanted;
    if (const Types implied = implied_types(reader_, schema); types == kAnyType && implied != 0) types = implied;
    if ((types & kNull) != 0) text += " | " + constant(nullptr, place);
    if ((types & kBoolean) != 0) text += " | " + constant(true, place) + " | " + constant(false, place);
    if ((types & kInteger) != 0) text += " | " + number_rule(writer_, (types & kFraction) == 0, bounds(schema));
    if ((types & kString) != 0) text += " | " + quoted(string_body(schema, place), place);
    if ((types & kArray) != 0) text += " | " + array(schema, place);
    if ((types & kObject) != 0) text += " | " + object(schema, place);
    return text;
  }

  std::string choices(const Value& value, const Json& choice) {
    const std::vector<Schema> branches = reader_.branches(value.schema, choice);
    const bool exclusive = std::ranges::count(reader_.all(value.schema, "oneOf"), &choice) > 0;
    std::string text = GbnfWriter::kNothing;
    for (size_t i = 0; i < branches.size(); ++i) {
      for (size_t earlier = 0; exclusive && earlier < i; ++earlier) {
        if (reader_.are_disjoint(branches[earlier], branches[i])) continue;
        refuse(choice, fmt::format("a value might match both {} and {}; use anyOf, or tell them apart by "
                                   "type or by a required constant",
                                   earlier, i));
      }
      text += " | " + rule({branches[i], value.place, value.types});
    }
    return text;
  }

  std::string space(Place place) { return place == Place::bare_keys ? "" : writer_.space(); }

  std::string comma(Place place) { return place == Place::tagged_object ? "" : R"("," )" + space(place); }

  std::string enclosed(std::string_view brackets, const std::string& content, Place place) {
    if (place == Place::tagged_object) return content;
    return fmt::format(R"("{0}" {2} {3} {2} "{1}")", brackets[0], brackets[1], space(place), content);
  }

  std::string quoted(const std::string& content, Place place) const {
    if (place == Place::tagged_value) return content;
    return fmt::format("{0} {1} {0}", gbnf_marker(place == Place::json ? "\"" : notation_.delimiter), content);
  }

  static std::string string_literal(std::string_view text, Place place) {
    if (place != Place::json) return gbnf_literal(text);
    const std::string json = dump(text);
    return gbnf_literal(std::string_view(json).substr(1, json.size() - 2));
  }

  static Place key_place(Place place) { return place == Place::tagged_value ? Place::json : place; }

  std::string member(const std::string& key, const std::string& value, Place place) {
    if (place == Place::bare_keys) return fmt::format(R"({} ":" {})", key, value);
    if (place != Place::tagged_object) return fmt::format(R"("\"" {} "\":" {} {})", key, space(place), value);
    return fmt::format("{} {} {} {} {}", notation_.before_key, key, notation_.before_value, value,
                       notation_.after_value);
  }

  std::string constant(const Json& value, Place place) {
    reader_.spend(1);
    if (value.is_string()) return quoted(string_literal(value.get_ref<const std::string&>(), place), place);
    // Templates print these as Python does, and their models have learnt it.
    if (value.is_null() && place != Place::json) return R"(("null" | "None"))";
    if (value.is_boolean() && place == Place::tagged_value) return value == true ? R"([tT] "rue")" : R"([fF] "alse")";
    if (!value.is_structured()) return gbnf_literal(dump(value));
    std::string content;
    for (const auto& entry : value.items()) {
      const std::string item = constant(entry.value(), inside(place));
      content += content.empty() ? "" : " " + comma(place) + " ";
      content += value.is_array() ? item : member(string_literal(entry.key(), key_place(place)), item, place);
    }
    return enclosed(value.is_array() ? "[]" : "{}", content, place);
  }

  std::vector<Bound> bounds(const Schema& schema) {
    std::vector<Bound> found;
    for (const std::string_view keyword : {"minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"}) {
      for (const Json* value : reader_.all(schema, keyword)) {
        constexpr size_t kStepsPerBound = 1000;
        reader_.spend(kStepsPerBound);
        if (!value->is_number()) refuse(*value, "it must be a number");
        found.push_back({value->get<long double>(), keyword.ends_with("aximum"), keyword.starts_with("exclusive")});
      }
    }
    return found;
  }

  Repetition count(const Schema& schema, std::string_view least_keyword, std::string_view most_keyword) {
    const auto read = [&](const Json& value) {
      if (type_of(value) != kInteger || value.get<double>() < 0) refuse(value, "it must be a count");
      return static_cast<int64_t>(std::min<double>(value.get<double>(), kMaxRepetitions));
    };
    Repetition range;
    for (const Json* value : reader_.all(schema, least_keyword)) {
      range.least = std::max(range.least, read(*value));
      if (range.least == kMaxRepetitions) refuse(*value, fmt::format("it must be below {}", kMaxRepetitions));
    }
    for (const Json* value : reader_.all(schema, most_keyword)) {
      range.most = std::min(range.most.value_or(kMaxRepetitions), read(*value));
    }
    return range;
  }

  // One character of a string.
  std::string character(const CharacterSet& set, Place place) {
    constexpr size_t kStepsPerRange = 30;
    reader_.spend((set.ranges().size() + 1) * kStepsPerRange);
    if (place != Place::json) {
      // Without its first character there is no delimiter.
      const CharacterSet safe = set.without({{notation_.delimiter[0], notation_.delimiter[0]}});
      return gbnf_class(safe.ranges().empty() ? set : safe);
    }
    const std::string plain = gbnf_class(set.without(kEscaped));
    if (set.ranges() == CharacterSet::all().ranges()) {
      // Half a surrogate pair is no character.
      return writer_.rule(fmt::format(R"({0} | "\\" (["\\/bfnrt] | "u" ([0-9a-cA-Ce-fE-F] {1} | [dD] [0-7] )"
                                      R"(| [dD] [89abAB] {1} {1} "\\u" [dD] [c-fC-F]) {1} {1}))",
                                      plain, "[0-9a-fA-F]"));
    }
    std::string text = plain;
    for (const char escaped : std::string_view("\"\\\b\f\n\r\t")) {
      if (set.contains(escaped)) text += " | " + string_literal({&escaped, 1}, place);
    }
    return writer_.rule(text);
  }

  std::string string_body(const Schema& schema, Place place) {
    const Repetition length = count(schema, "minLength", "maxLength");
    std::vector<const Json*> rules = reader_.all(schema, "pattern");
    const bool has_pattern = !rules.empty();
    std::ranges::copy(reader_.all(schema, "format"), std::back_inserter(rules));
    if (rules.empty()) {
      if (place != Place::json && length.least == 0 && !length.most) return writer_.text_without(notation_.delimiter);
      return writer_.rule(gbnf_repeat(character(CharacterSet::all(), place), length));
    }
    const Json& stated = *rules.back();
    if (!stated.is_string()) refuse(stated, "it must be a string");
    const auto& text = stated.get_ref<const std::string&>();
    // No format allows an empty string.
    if (rules.size() > 1 || length.least > (has_pattern ? 0 : 1) || length.most) {
      refuse(stated, "only one of a pattern, a format and a length can be enforced on a string");
    }
    const std::string pattern = has_pattern ? text : pattern_of_format(text);
    if (!has_pattern && pattern.empty()) refuse(stated, "this format cannot be enforced; remove it");
    try {
      return writer_.rule(pattern_to_gbnf(pattern, [&](const CharacterSet& set) { return character(set, place); }));
    } catch (const Error& error) {
      refuse(stated, error.what());
    }
  }

  // The schemas of an array's first elements, and last that of all the others, if any is stated.
  std::vector<Schema> elements(const Schema& schema, bool& rest_is_stated) {
    std::vector<Schema> schemas(1);
    for (const Json* part : schema.parts) {
      // Before 2020, the two were called "items" and "additionalItems".
      const bool is_old = part->contains("items") && part->at("items").is_array();
      const auto first = part->find(is_old ? "items" : "prefixItems");
      const auto rest = part->find(is_old ? "additionalItems" : "items");
      if (first != part->end() && !first->is_array()) refuse(*first, "it must be an array");
      const size_t listed = first == part->end() ? 0 : first->size();
      if (listed >= schemas.size()) schemas.resize(listed + 1, Schema(schemas.back()));
      rest_is_stated |= rest != part->end();
      for (size_t i = 0; i < (rest == part->end() ? listed : schemas.size()); ++i) {
        schemas[i] = reader_.join(std::move(schemas[i]), i < listed ? (*first)[i] : *rest);
      }
    }
    return schemas;
  }

  // A tuple is written whole, and has further elements only if the schema speaks of them.
  std::string array(const Schema& schema, Place place) {
    bool rest_is_stated = false;
    const std::vector<Schema> schemas = elements(schema, rest_is_stated);
    Repetition size = count(schema, "minItems", "maxItems");
    if (size.most && *size.most < size.least) return GbnfWriter::kNothing;
    const int64_t listed = std::min(std::ssize(schemas) - 1, size.most.value_or(kMaxRepetitions));
    if (listed > 0 && !rest_is_stated) size.most = std::max(size.least, listed);

    const int64_t written = size.most == 0 ? 0 : std::max<int64_t>(listed, 1);
    std::string content;
    for (int64_t i = 0; i < written; ++i)
      content += (i > 0 ? comma(place) : "") + " " + rule({schemas[i], inside(place)}) + " ";
    const Repetition more{std::max<int64_t>(size.least - written, 0),
                          size.most ? std::optional(*size.most - written) : std::nullopt};
    content += gbnf_repeat(fmt::format("({} {})", comma(place), rule({schemas.back(), inside(place)})), more);
    return enclosed("[]", fmt::format("({}){}", content, listed == 0 && size.least == 0 ? "?" : ""), place);
  }

  // The rest of a key that is none of `names`.
  std::string other_key(const std::vector<std::string_view>& names, Place place, int depth) {
    constexpr int kMaxNameLength = 256;
    require(depth <= kMaxNameLength, "JSON Schema: a property's name is past the limit of {} characters",
            kMaxNameLength);
    const bool is_json = key_place(place) == Place::json;
    const std::string any = is_json ? character(CharacterSet::all(), Place::json) : gbnf_class(kBareKeyCharacters);
    std::map<int32_t, std::vector<std::string_view>> by_first;
    bool may_end = is_json || depth > 0;
    for (std::string_view name : names) {
      may_end = may_end && !name.empty();
      if (name.empty()) continue;
      const int32_t first = tokenizer::take_character(name);
      by_first[first].push_back(name);
    }
    std::string text = may_end ? "| " : "";
    std::vector<Range> firsts;
    for (const auto& [first, rests] : by_first) {
      std::string letter;
      tokenizer::append_character(letter, first);
      text += fmt::format("{} {} | ", string_literal(letter, key_place(place)), other_key(rests, place, depth + 1));
      firsts.push_back({first, first});
    }
    const CharacterSet letters = is_json ? kEscaped.complement() : kBareKeyCharacters;
    if (names.empty() && is_json) return writer_.rule(any + "*");
    return writer_.rule(text + writer_.rule(gbnf_class(letters.without(CharacterSet(firsts))) + " " + any + "*"));
  }

  // A member that is not declared. Where some are, there are none unless the schema asks for them.
  std::string additional_member(const Schema& schema, const std::vector<Property>& declared, Place place) {
    const Schema names = reader_.join_all(schema, "propertyNames");
    check_keywords(reader_, names);
    const bool limits_names = implied_types(reader_, names) != 0 || reader_.constants(names) ||
                              reader_.open_choice(names) != nullptr || (reader_.stated_types(names) & kString) == 0;
    if (limits_names && (!declared.empty() || key_place(place) != Place::json)) {
      refuse(*names.parts[0], "it can be enforced only on a JSON object with no declared properties");
    }
    const Schema values = reader_.join_all(schema, "additionalProperties");
    const bool is_stated = !reader_.all(schema, "additionalProperties").empty();
    if (reader_.stated_types(values) == 0 || (!is_stated && !reader_.all(schema, "properties").empty())) return "";

    const std::string value = rule({values, inside(place)});
    if (limits_names) return fmt::format(R"({} ":" {} {})", rule({names, Place::json, kString}), space(place), value);
    std::vector<std::string_view> taken;
    for (const Property& property : declared) {
      require(is_valid_utf8(property.name), "JSON Schema: a property's name is not valid UTF-8");
      taken.push_back(property.name);
    }
    return member(other_key(taken, place, 0), value, place);
  }

  std::string object(const Schema& schema, Place place) {
    std::vector<Property> declared = reader_.properties(schema);
    // Gemma's templates show properties in this order.
    if (place == Place::bare_keys) std::ranges::stable_sort(declared, {}, &Property::name);

    // From the last member to the first: what may follow another member, and what may start the object.
    std::string following, starting = GbnfWriter::kNothing;
    bool may_be_empty = true;
    if (const std::string extra = additional_member(schema, declared, place); !extra.empty()) {
      following = writer_.rule(fmt::format("({} {})*", comma(place), extra));
      starting = writer_.rule(extra + " " + following);
    }
    for (auto property = declared.rbegin(); property != declared.rend(); ++property) {
      const std::string key = string_literal(property->name, key_place(place));
      const std::string here =
          writer_.rule(member(key, rule({property->schema, inside(place)}), place) + " " + following);
      const std::string after_comma = comma(place) + " " + here;
      starting = property->required ? here : writer_.rule(fmt::format("{} | {}", here, starting));
      following = writer_.rule(property->required ? after_comma : fmt::format("{} | {}", after_comma, following));
      may_be_empty = may_be_empty && !property->required;
    }
    return enclosed("{}", starting + (may_be_empty ? "?" : ""), place);
  }

  GbnfWriter& writer_;
  SchemaReader reader_;
  const Json& document_;
  const Notation& notation_;
  std::map<Value, std::string> rules_;
  std::vector<const std::pair<const Value, std::string>*> pending_;
};

}  // namespace

std::string schema_rule(GbnfWriter& writer, const Json& schema) {
  return SchemaWriter(writer, schema, {}).write(Place::json, kAnyType);
}

std::string arguments_rule(GbnfWriter& writer, const Json& schema, const Notation& notation) {
  const Place place = notation.kind == Notation::Kind::tagged      ? Place::tagged_object
                      : notation.kind == Notation::Kind::bare_keys ? Place::bare_keys
                                                                   : Place::json;
  return SchemaWriter(writer, schema, notation).write(place, kObject);
}

}  // namespace grammar

std::string json_schema_to_gbnf(const nlohmann::ordered_json& schema) {
  grammar::GbnfWriter writer;
  const std::string root = grammar::schema_rule(writer, schema);
  return std::move(writer).finish(root);
}

}  // namespace wayra
