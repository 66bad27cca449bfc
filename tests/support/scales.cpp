#include "tests/support/scales.hpp"

#include <cmath>
#include <random>

namespace raddle::test {
namespace {

/// `extents` has K as its columns.
Index scale_extents(Recipe recipe, Index extents, std::int64_t block) {
  const bool blocks = recipe == Recipe::block || recipe == Recipe::block_1d;
  return {extents.batch, recipe == Recipe::tensor ? 1 : (extents.row + block - 1) / block,
          blocks ? (extents.column + 127) / 128 : 1};
}

Index transposed(Index index) { return {index.batch, index.column, index.row}; }

Storage of_f32(Storage storage) {
  storage.dtype = DType::f32;
  return storage;
}

}  // namespace

ScaleTensors::ScaleTensors(Device device, const ScaleCase& spec, Index a_extents, Index b_extents)
    : a(device, of_f32(spec.a), scale_extents(spec.recipe, a_extents, 1)),
      b(device, of_f32(spec.b),
        transposed(scale_extents(spec.recipe, transposed(b_extents), spec.recipe == Recipe::block ? 128 : 1))),
      recipe_(spec.recipe) {
  std::minstd_rand random(5);
  for (Tensor* scales : {&a, &b}) {
    // Never 1, which a kernel that ignored them would get right.
    scales->for_each([&](Index at) { scales->set(at, std::array{0.25, 0.5, 2.0, -2.0}.at(random() % 4)); });
  }
}

void ScaleTensors::upload() {
  a.upload();
  b.upload();
}

}  // namespace raddle::test
