#include "cli/pictures/pictures.hpp"
#include "src/layout/expression.hpp"
#include "tests/fuzz/fuzz.hpp"

void fuzz(std::string_view input) {
  using namespace raddle::detail::layout;
  Evaluation result;
  try {
    result = evaluate_expression(input);
  } catch (const LayoutError& error) {
    return require(std::string_view(error.what()).starts_with("column "), "a refusal names its column");
  }
  const auto* layout = std::get_if<Layout>(&result.value);
  if (layout != nullptr) require(evaluate_expression(result.text).text == result.text, "a layout reads as it prints");
  if (result.table.empty() || result.table.size() > 1000) return;  // large pictures are slow, and no different
  const std::string picture =
      raddle::detail::cli::markup(raddle::detail::cli::bank_picture(result.value, 1 << input.size() % 5));
  require(picture.find("nan") == std::string::npos, "a picture's places are numbers");
}
