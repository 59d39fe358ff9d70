// Walks the FUSEE_FIELDS of a kernel. Its text, and so its cache key, and the lists of its buffers all come from that.
#pragma once

#include <algorithm>
#include <string_view>
#include <type_traits>

#include "schedule/kernel.h"

namespace fusee {

class FieldVisitor {
 public:
  virtual ~FieldVisitor() = default;

  /// `names` is "a, b, c".
  template <class... Fields>
  void operator()(std::string_view names, Fields&... fields) {
    (visit(take_name(names), fields), ...);
  }

 protected:
  virtual void on_access(std::string_view /*name*/, Access& /*access*/) {}
  virtual void on_formula(std::string_view /*name*/, Formula& /*formula*/) {}
  virtual void on_size(std::string_view /*name*/, const Dim& /*size*/) {}
  virtual void on_number(std::string_view /*name*/, Scalar /*number*/) {}
  /// For an enum.
  virtual void on_word(std::string_view /*name*/, std::string_view /*word*/) {}
  /// These two surround the fields of a struct inside another.
  virtual void enter(std::string_view /*name*/) {}
  virtual void leave() {}

 private:
  static std::string_view take_name(std::string_view& names) {
    const std::string_view name = names.substr(0, names.find(','));
    names.remove_prefix(std::min(name.size() + 2, names.size()));
    return name;
  }

  void visit(std::string_view name, Access& field) { on_access(name, field); }
  void visit(std::string_view name, Formula& field) { on_formula(name, field); }
  void visit(std::string_view name, Dim& field) { on_size(name, field); }
  void visit(std::string_view name, double& field) { on_number(name, field); }

  template <class T>
  void visit(std::string_view name, std::optional<T>& field) {
    if (field) visit(name, *field);
  }

  template <class T>
  void visit(std::string_view name, std::vector<T>& field) {
    for (T& item : field) visit(name, item);
  }

  template <class T>
  void visit(std::string_view name, T& field) {
    if constexpr (std::is_enum_v<T>) {
      on_word(name, to_string(field));
    } else if constexpr (std::is_integral_v<T>) {
      on_number(name, int64_t{field});
    } else {
      enter(name);
      field.visit_fields(*this);
      leave();
    }
  }
};

}  // namespace fusee
