#include "src/ops/loss/loss.hpp"

namespace raddle {

void linear_cross_entropy(const ConstView& x, const Head& head, const CrossEntropy& loss, const LossResults& results,
                          const Options& options) {
  const detail::CallName name("linear_cross_entropy");
  detail::run(detail::validate_loss(x, head, loss, results, options), options);
}

}  // namespace raddle
