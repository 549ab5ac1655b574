#include <cmath>
#include <numeric>

#include "ops/grid.h"

namespace wayra::harness {
namespace {

constexpr std::array kStoredTypes{Type::F32, Type::I32, Type::F16, Type::BF16, Type::Q8_0, Type::Q4_0};

bool converts(Type from, Type to) {
  return (from != Type::I32 && to != Type::I32) || (!is_quantized(from) && !is_quantized(to));
}
double copy_tolerance(Type from, Type to) { return from != to && is_quantized(to) ? rounding_of(to) : kExact; }

void for_each_pair(const std::function<void(Type, Type)>& visit) {
  for (const Type from : kStoredTypes) {
    for (const Type to : kStoredTypes) {
      if (converts(from, to)) visit(from, to);
    }
  }
}

void copies(Catalog& cases) {
  for_each_pair([&](Type from, Type to) {
    const bool common = from == to && (from == Type::I32 || from == Type::F16);
    for_each_setting(cases, common ? 1 : 11, [&](const Setting& at) {
      cases.add("CPY", fmt::format("{} to {} {}", from, to, at), [=](Case& c) {
        const Tensor x = c.random(from, at.shape_for(is_quantized(to) ? to : from), at.input, 100);
        at.check(c, cast(x, to), copy_tolerance(from, to));
      });
    });
  });
}

void copies_to_other_shapes(Catalog& cases) {
  size_t turn = 0;
  for_each_pair([&](Type from, Type to) {
    for (const auto& shapes :
         {std::pair<Shape, Shape>{{96, 5, 2}, {32, 3, 10}}, {{64, 3, 5}, {160, 2, 1, 3}}, {{7, 32, 3}, {96, 7}}}) {
      if (shapes.first[0] % type_info(from).block != 0 || !(cases.one_in(2) || from == to)) continue;
      const Setting at{shapes.first, plain_views()[turn % 7], plain_views()[turn / 2 % 7]};
      ++turn;
      cases.add("CPY", fmt::format("{} to {} {} {}", from, to, at, shapes.second), [=](Case& c) {
        const Tensor x = c.random(from, at.shape, at.input, 100);
        c.check("output", copy(x, c.poisoned(to, shapes.second, at.output)), copy_tolerance(from, to));
      });
    }
  });
}

void copies_of_special_values(Catalog& cases) {
  for (const Type to : kStoredTypes) {
    cases.add("CPY", fmt::format("special values to {}", to), [=](Case& c) {
      if (is_quantized(to)) {
        std::vector<float> values(96);  // zeros, one outlier, and two extremes of one size
        values[40] = 5e4F;
        values[70] = -3;
        values[90] = 3;
        return c.check("output", cast(c.floats(96, values), to), rounding_of(to));
      }
      const std::vector values{NAN,         INFINITY, -INFINITY, 1e6F, 65519.0F, 1e-7F, 1.00048828125F,
                               1.00390625F, -2.9F,    3e9F,      -3e9F};
      c.check("output", cast(c.floats(std::ssize(values), values), to), kExact);
    });
  }
}

void copies_over_their_source(Catalog& cases) {
  for (const Type type : {Type::I32, Type::F16}) {
    cases.add("CPY", fmt::format("{} transposed in place", type), [=](Case& c) {
      const Tensor x = c.random(type, {67, 67});
      c.check("output", copy(permute(x, {1, 0, 2, 3}), x), kExact);
    });
    cases.add("CPY", fmt::format("{} shifted in place", type), [=](Case& c) {
      const Tensor x = c.random(type, 5000);
      copy(slice(x, 0, 0, 4999), slice(x, 0, 1, 4999));
      c.check("output", x, kExact);
    });
  }
}

void fills(Catalog& cases) {
  for (const Type type : {Type::F32, Type::I32, Type::F16, Type::BF16}) {
    for_each_setting(cases, 7, [&](const Setting& at) {
      cases.add("FILL", fmt::format("{} {}", type, at), [=](Case& c) {
        const bool whole = type == Type::I32;
        at.check(c, fill(c.graph(), type, at.shape, whole ? 2000000001 : 2.5, whole ? -3 : 0.25), kExact);
      });
    });
  }
  cases.add("FILL", "minus infinity",
            [](Case& c) { c.check("output", fill(c.graph(), Type::F32, {9, 3}, -INFINITY), kExact); });
}

void repeats(Catalog& cases) {
  for (const Type type : {Type::F32, Type::I32, Type::F16}) {
    for_each_setting(cases, 7, [&](const Setting& at) {
      Shape shape = at.shape;
      for (int64_t& extent : shape.extents) extent *= 1 + cases.below(2);
      cases.add("REPEAT", fmt::format("{} {} {}", type, at, shape),
                [=](Case& c) { at.check(c, repeat(c.random(type, at.shape, at.input), shape), kExact); });
    });
  }
}

void concatenations(Catalog& cases) {
  for (const Type type : {Type::F32, Type::I32, Type::Q8_0}) {
    for_each_setting(cases, 11, [&](const Setting& at) {
      const auto axis = static_cast<int>(cases.below(kMaxDims));
      cases.add("CONCAT", fmt::format("{} {} along {}", type, at, axis), [=](Case& c) {
        Shape shape = at.shape_for(type);
        const Tensor a = c.random(type, shape, at.input);
        shape[axis] = axis == 0 ? type_info(type).block : 2;
        c.check("output", concat(a, c.random(type, shape, at.output), axis), kExact);
      });
    });
  }
}

// Some are equal, and some outside the table.
Tensor row_ids(Case& c, const Shape& table, int64_t count, const View& view) {
  const Shape shape{count, table[2], table[3]};
  std::vector<int32_t> ids(shape.elements());
  for (int32_t& id : ids) id = static_cast<int32_t>(c.below(static_cast<uint32_t>(table[1]) + 2)) - 1;
  return c.integers(shape, ids, view);
}

void rows_of_tensors(Catalog& cases) {
  for (const Type type : kStoredTypes) {
    for_each_setting(cases, 7, [&](const Setting& at) {
      cases.add("GET_ROWS", fmt::format("{} {}", type, at), [=](Case& c) {
        const Tensor table = c.random(type, at.shape_for(type), at.input);
        at.check(c, get_rows(table, row_ids(c, at.shape, 6, at.output)), kExact);
      });
    });
  }
}

void rows_of_weights(Catalog& cases) {
  constexpr double kTolerance = 1e-6;  // loading loses nothing, so only a fused multiply-add can differ
  for (const Type type : weight_types()) {
    for (const int64_t blocks : {1, 3, 67}) {
      if (blocks != 3 && !cases.one_in(5)) continue;
      const int64_t length = blocks * type_info(type).block;
      cases.add("GET_ROWS", fmt::format("{} weight [{}, 77]", type, length), [=](Case& c) {
        const Tensor table = c.weight(type, length, 77);
        std::vector<int32_t> ids(77);
        std::iota(ids.rbegin(), ids.rend(), 0);
        ids.insert(ids.end(), {-1, 77, 5, 5, INT32_MAX, INT32_MIN});
        c.check("many", get_rows(table, c.integers(ids)), kTolerance);
        c.check("one", get_rows(table, c.integers({76})), kTolerance);
      });
    }
  }
  for (const Type type : {Type::F16, Type::Q4_K}) {
    for (const Setting& at : {Setting{{256, 19, 3}, kSliced, kDense}, Setting{{256, 19}, kDense, kTransposed}}) {
      cases.add("GET_ROWS", fmt::format("{} weight {}", type, at), [=](Case& c) {
        const Tensor table = c.weight(type, at.shape);
        at.check(c, get_rows(table, row_ids(c, at.shape, 9, at.input)), kTolerance);
      });
    }
  }
}

void writes_of_rows(Catalog& cases) {
  for (const Type type : kStoredTypes) {
    const Type from = type == Type::I32 ? type : Type::F32;
    for_each_setting(cases, 7, [&](const Setting& at) {
      if (at.shape[1] == 0) return;
      cases.add("SET_ROWS", fmt::format("{} {}", type, at), [=](Case& c) {
        const Shape shape = at.shape_for(type);
        const Tensor table = c.random(type, shape, at.output);
        const Tensor x = c.random(from, {shape[0], shape[1] / 2 + 2, shape[2], shape[3]}, at.input);
        c.check("table", set_rows(table, x, row_ids(c, shape, x.shape[1], at.input)), copy_tolerance(from, type));
      });
    });
  }
}

void cache_appends(Catalog& cases) {
  for (const Type type : kCacheTypes) {
    for (const View& view : {kDense, kSliced, kPermuted}) {
      cases.add("CACHE_APPEND", fmt::format("{} {}", type, view), [=](Case& c) {
        const int64_t size = is_quantized(type) ? 96 : 80;
        const Tensor x = c.random(Type::F32, {size, 3, 5}, view, 4e4F);  // some beyond F16's range
        const Tensor cache = c.poisoned(type, {size, kPageTokens, 3, 3}, view);
        c.check("cache", cache_append(cache, x, c.integers({191, 0, 63, 64, 100})), copy_tolerance(Type::F32, type));
      });
    }
    if (is_quantized(type)) continue;
    cases.add("CACHE_APPEND", fmt::format("special values to {}", type), [=](Case& c) {
      const Tensor cache = c.random(type, {4, kPageTokens});
      c.check("cache", cache_append(cache, c.floats(4, {NAN, INFINITY, -1e30F, 1e-7F}), c.integers({9})), kExact);
    });
  }
}

}  // namespace

std::vector<Family> copy_families() {
  return {{"Copy", copies},
          {"CopyToOtherShapes", copies_to_other_shapes},
          {"CopyOfSpecialValues", copies_of_special_values},
          {"CopyInPlace", copies_over_their_source},
          {"Fill", fills},
          {"Repeat", repeats},
          {"Concat", concatenations},
          {"GetRowsOfTensors", rows_of_tensors},
          {"GetRowsOfWeights", rows_of_weights},
          {"SetRows", writes_of_rows},
          {"CacheAppend", cache_appends}};
}

}  // namespace wayra::harness
