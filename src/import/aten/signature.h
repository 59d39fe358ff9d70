// Binds an op's positional and keyword arguments to its parameters.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "import/aten/importer.h"

namespace fusee::aten {

/// An op's parameters, in the order of PyTorch's schema.
class Signature {
 public:
  /// Parses text such as "self, dim=-1, keepdim=False". A default is None, True, False, a number, a bare string, or a
  /// list such as [0,1]. OPTIONS stands for the four keywords that describe a new tensor: dtype, layout, device and
  /// pin_memory.
  explicit Signature(std::string_view text);

  /// The signature's text, with OPTIONS expanded.
  const std::string& text() const { return text_; }
  const std::string& name(int position) const { return parameters_.at(position).name; }
  std::optional<int> position(std::string_view name) const;

  /// One argument for each parameter. They point into `invocation` and into this signature.
  std::vector<const Argument*> bind(const Invocation& invocation) const;

 private:
  struct Parameter {
    std::string name;
    std::optional<Argument> default_value;
  };

  std::string text_;
  std::vector<Parameter> parameters_;
};

/// The pieces of `text` between the commas outside brackets, without the spaces that lead them.
std::vector<std::string_view> split_at_commas(std::string_view text);

}  // namespace fusee::aten
