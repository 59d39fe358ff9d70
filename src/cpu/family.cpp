#include "cpu/family.h"

#include <array>
#include <charconv>

#include "support/error.h"

namespace fusee::cpu {
namespace {

constexpr auto kSplitNames = std::to_array<std::string_view>({"auto", "serial", "fine"});

}  // namespace

Dim padded_stride(const Dim& columns, DType dtype) {
  const int64_t line = panel_width(dtype);
  return (floor_div(ceil_div(columns, line), 2) * 2 + 1) * line;
}

std::string KernelBody::config_text() const {
  std::string text;
  // The cast is safe, since a visitor that changes no value writes to no field.
  const_cast<KernelBody*>(this)->visit_config(
      {[&](std::string_view prefix, int64_t value) { text.append(prefix) += std::to_string(value); }});
  return fmt::format("{}{}split={}", text, text.empty() ? "" : " ", kSplitNames[static_cast<size_t>(split)]);
}

bool KernelBody::read_config(std::string_view text) {
  std::string_view rest = text;
  visit_config({[&](std::string_view prefix, int64_t& value) {
    if (!rest.starts_with(prefix)) return;
    const char* end = std::from_chars(rest.data() + prefix.size(), rest.data() + rest.size(), value).ptr;
    rest.remove_prefix(end - rest.data());
  }});
  for (size_t i = 0; i < kSplitNames.size(); ++i) {
    if (rest.ends_with(kSplitNames[i])) split = static_cast<Split>(i);
  }
  // Text that was parsed wrongly above does not print back the same.
  return config_text() == text && has_valid_config();
}

}  // namespace fusee::cpu
