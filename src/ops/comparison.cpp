#include "ops/comparison.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <set>
#include <span>

namespace wayra::harness {
namespace {

// Rounding errors scatter: one element may be off by this many times what its row as a whole may.
constexpr double kElementSlack = 6;

// Shorter rows can cancel to nearly nothing by chance, so they are judged together.
constexpr int64_t kShortestRow = 16;

double distance(double actual, double expected) {
  if (actual == expected || (std::isnan(actual) && std::isnan(expected))) return 0;
  return std::isfinite(actual) && std::isfinite(expected) ? std::abs(actual - expected) : INFINITY;
}

double finite_size(double value) { return std::isfinite(value) ? std::abs(value) : 0; }

double root_mean_square(std::span<const double> values) {
  double sum = 0;
  for (const double value : values) sum += finite_size(value) * finite_size(value);
  return std::sqrt(sum / static_cast<double>(values.size()));
}

double ratio(double error, double size) { return error == 0 ? 0 : error / size; }

std::array<int64_t, kMaxDims> coordinates(const Shape& shape, int64_t index) {
  std::array<int64_t, kMaxDims> place{};
  for (int axis = 0; axis < kMaxDims; index /= shape[axis++]) place[axis] = index % shape[axis];
  return place;
}

// "0-3, 8, 12-15"
std::string as_ranges(const std::set<int64_t>& indices) {
  constexpr size_t kLongest = 100;
  std::string text;
  for (const int64_t index : indices) {
    if (text.size() > kLongest) return text + fmt::format(" ... {}", *indices.rbegin());
    if (!indices.contains(index - 1)) {
      text += fmt::format("{}{}", text.empty() ? "" : ", ", index);
    } else if (!indices.contains(index + 1)) {
      text += fmt::format("-{}", index);
    }
  }
  return text;
}

// The element's place, and the values from there on.
std::string show(const char* title, const Result& actual, const Result& expected, int64_t index) {
  const auto place = coordinates(actual.shape, index);
  std::string text = fmt::format("    {} at [{}, {}, {}, {}]\n", title, place[0], place[1], place[2], place[3]);
  for (const Result* result : {&actual, &expected}) {
    text += result == &actual ? "      got     " : "      expected";
    for (int64_t i = index; i < std::min(index + 6, actual.shape.elements()); ++i) {
      text += fmt::format(" {:15.9g}", result->values[i]);
    }
    text += '\n';
  }
  return text;
}

// A value near a tie may take either of two codes. A few such are set right; many mean a wrong rounding rule.
Result with_ties_settled(Result actual, const Result& expected) {
  const size_t block = type_info(expected.type).block;
  size_t allowed = 2 + expected.values.size() / 200;
  for (size_t first = 0; first < expected.values.size(); first += block) {
    double largest = 0;
    for (size_t i = first; i < first + block; ++i) largest = std::max(largest, finite_size(expected.values[i]));
    const double step = largest / (expected.type == Type::Q8_0 ? 127 : 8);
    const size_t kept = allowed - std::min(allowed, block / 4);  // for the other blocks
    for (size_t i = first; i < first + block && allowed > kept; ++i) {
      if (std::abs(distance(actual.values[i], expected.values[i]) - step) >= step / 4) continue;
      actual.values[i] = expected.values[i];
      --allowed;
    }
  }
  return actual;
}

std::string differences(const Result& actual, const Result& expected) {
  const Shape& shape = expected.shape;
  const int64_t length = shape[0] < kShortestRow ? shape.elements() : shape[0];
  std::vector<int64_t> wrong;
  int64_t worst = 0;
  double worst_error = 0;
  double worst_row_error = 0;
  for (int64_t first = 0; first < shape.elements(); first += length) {
    const double size = root_mean_square(std::span(expected.values).subspan(first, length));
    double squares = 0;
    for (int64_t i = first; i < first + length; ++i) {
      const double off = distance(actual.values[i], expected.values[i]);
      const double error = ratio(off, std::max(size, finite_size(expected.values[i])));
      squares += off * off;
      if (error > kElementSlack * expected.tolerance) wrong.push_back(i);
      if (error > worst_error) {
        worst_error = error;
        worst = i;
      }
    }
    worst_row_error = std::max(worst_row_error, ratio(std::sqrt(squares / static_cast<double>(length)), size));
  }
  if (wrong.empty() && worst_row_error <= expected.tolerance) return "";

  std::string text =
      fmt::format("  {} {}: the worst row's relative error is {:.3g}, against {:.3g}; {} of {} elements are far off\n",
                  expected.name, shape, worst_row_error, expected.tolerance, wrong.size(), shape.elements());
  if (!wrong.empty()) {
    for (int axis = 0; axis < shape.rank(); ++axis) {
      std::set<int64_t> indices;
      for (const int64_t index : wrong) indices.insert(coordinates(shape, index)[axis]);
      text += fmt::format("    wrong on axis {}: {}\n", axis, as_ranges(indices));
    }
    text += show("first", actual, expected, wrong[0]);
  }
  return text + show("worst", actual, expected, worst);
}

}  // namespace

std::string describe_differences(const Result& actual, const Result& expected) {
  if (actual.values == expected.values) return "";
  const bool has_ties = is_quantized(expected.type) && expected.tolerance > 0;
  return has_ties ? differences(with_ties_settled(actual, expected), expected) : differences(actual, expected);
}

}  // namespace wayra::harness
