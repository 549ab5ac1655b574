#include "ops/grid.h"

#include "base/portable.h"

namespace wayra::harness {
namespace {

constexpr int kRandomSettings = 12;

Shape random_shape(Random& random) {
  Shape shape;
  int64_t room = 20000;
  const uint32_t first = random.below(kMaxDims);
  for (int i = 0; i < kMaxDims; ++i) {
    const int64_t limit = std::min<int64_t>(room, 4 << 2 * random.below(5));
    room /= shape[(first + i) % kMaxDims] = 1 + random.below(static_cast<uint32_t>(limit));
  }
  return shape;
}

std::vector<Setting> settings(Random& random) {
  std::vector<Setting> all;
  const std::vector<View>& views = plain_views();
  size_t turn = 0;
  for (const Shape& shape : {Shape{37, 5, 3, 2}, {64, 9, 4}, {4099, 3}, {3, 131, 2}, {256, 68}}) {
    for (const View& view : views) all.push_back({shape, view, kDense});
    for (int i = 0; i < 3; ++i, ++turn)
      all.push_back({shape, views[turn / 2 % views.size()], views[1 + turn % (views.size() - 1)]});
    all.push_back({shape, kBroadcast, kDense});
  }
  for (const Shape& shape : {Shape{1}, {1, 70}, {0, 3}, {5, 0, 2}}) all.push_back({shape, kSliced, kDense});
  for (int i = 0; i < kRandomSettings; ++i)
    all.push_back({random_shape(random), View::random(random), View::random(random)});
  return all;
}

}  // namespace

Shape Setting::shape_for(Type type) const {
  return {round_up<int64_t>(shape[0], type_info(type).block), shape[1], shape[2], shape[3]};
}

void Setting::check(Case& c, const Tensor& result, double tolerance) const {
  c.check("output", c.redirect(result, output), tolerance);
}

std::string format_as(const Setting& setting) {
  return fmt::format("{} {} to {}", setting.shape, setting.input, setting.output);
}

void for_each_setting(Catalog& cases, int period, const std::function<void(const Setting&)>& visit) {
  for (const Setting& setting : settings(cases)) {
    if (cases.one_in(period)) visit(setting);
  }
}

const std::vector<View>& plain_views() {
  static const std::vector kViews{kDense, kMisaligned, kPadded, kSliced, kSwapped, kTransposed, kPermuted};
  return kViews;
}

}  // namespace wayra::harness
