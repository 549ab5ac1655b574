#include "ops/catalog.h"

#include <algorithm>
#include <iterator>

namespace wayra::harness {

Recipe& Catalog::add(std::string_view op, std::string name, Build build, Phase phase) {
  if (phase == Phase::decode) name += ", decode";
  return recipes.emplace_back(Recipe{std::string(op), std::move(name), phase, std::move(build)});
}

std::vector<Recipe> Family::recipes(const Coverage& coverage) const {
  Catalog cases(coverage);
  add_to(cases);
  return std::move(cases.recipes);
}

std::vector<Family> all_families() {
  std::vector<Family> families;
  for (const auto list : {copy_families, elementwise_families, row_families, product_families, linear_families,
                          attention_families, recurrent_families, sampling_families, layer_families, block_families,
                          block_families, composed_families, large_families}) {
    std::ranges::copy(list(), std::back_inserter(families));
  }
  return families;
}

std::vector<Recipe> all_recipes(const Coverage& coverage) {
  std::vector<Recipe> recipes;
  for (const Family& family : all_families()) std::ranges::move(family.recipes(coverage), std::back_inserter(recipes));
  return recipes;
}

std::vector<Type> weight_types() {
  std::vector<Type> types;
  for (const TypeInfo& info : all_types()) {
    if (info.type != Type::I32) types.push_back(info.type);
  }
  return types;
}

}  // namespace wayra::harness
