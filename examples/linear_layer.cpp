// y = relu(x W^T + bias), on the GPU if there is one and else on the CPU.
#include <algorithm>
#include <iostream>
#include <raddle/raddle.hpp>

#include "shared_array.hpp"

namespace {

constexpr int kTokens = 200;
constexpr int kInputs = 512;
constexpr int kOutputs = 384;

/// Small integers, so that the answer is exact.
std::shared_ptr<float[]> patterned(raddle::Device device, int count, int period) {
  auto values = shared_array(device, static_cast<std::size_t>(count));
  for (int i = 0; i < count; ++i) values[i] = static_cast<float>(i % period - period / 2);
  return values;
}

int count_wrong(const float* x, const float* weight, const float* bias, const float* y) {
  int wrong = 0;
  for (int token = 0; token < kTokens; ++token) {
    for (int output = 0; output < kOutputs; ++output) {
      float sum = bias[output];
      for (int input = 0; input < kInputs; ++input)
        sum += x[token * kInputs + input] * weight[output * kInputs + input];
      wrong += y[token * kOutputs + output] != std::max(sum, 0.0F) ? 1 : 0;
    }
  }
  return wrong;
}

}  // namespace

int main() try {
  using raddle::DType;
  const raddle::Device device = best_device();
  const auto x = patterned(device, kTokens * kInputs, 7);
  const auto weight = patterned(device, kOutputs * kInputs, 5);
  const auto bias = patterned(device, kOutputs, 9);
  const auto y = shared_array(device, kTokens * kOutputs);

  const auto a = raddle::row_major(x.get(), DType::f32, kTokens, kInputs, device);
  const auto b = raddle::row_major(weight.get(), DType::f32, kOutputs, kInputs, device).transposed();
  const auto d = raddle::row_major(y.get(), DType::f32, kTokens, kOutputs, device);
  const raddle::Epilogue epilogue{.bias = raddle::row_major(bias.get(), DType::f32, 1, kOutputs, device),
                                  .activation = raddle::Activation::relu};
  const raddle::Options options{.allow_tf32 = true};

  raddle::gemm(a, b, d, epilogue, options);
  wait_for(device);

  const int wrong = count_wrong(x.get(), weight.get(), bias.get(), y.get());
  std::cout << "Ran on the " << (device == raddle::Device::cpu() ? "CPU" : "GPU") << ": " << wrong << " of "
            << kTokens * kOutputs << " elements are wrong.\n"
            << raddle::plan(a, b, d, epilogue, options).explain();
  return wrong == 0 ? 0 : 1;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
