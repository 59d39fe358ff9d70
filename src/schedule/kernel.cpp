#include "schedule/kernel.h"

#include <algorithm>
#include <array>

#include "schedule/field_visitor.h"
#include "support/error.h"

namespace fusee {
namespace {

/// One line for each field.
class TextWriter final : public FieldVisitor {
 public:
  explicit TextWriter(std::string& text) : text_(text) {}

 private:
  void on_access(std::string_view name, Access& access) override {
    const std::string buffer = access.buffer == kPassedInScratch ? "scratch" : "b" + std::to_string(access.buffer);
    on_word(name, buffer + '[' + to_string(access.position) + ']');
  }
  void on_formula(std::string_view name, Formula& formula) override {
    enter(name);
    text_ += to_string(formula, indent_);
    leave();
  }
  void on_size(std::string_view name, const Dim& size) override { on_word(name, to_string(size)); }
  void on_number(std::string_view name, Scalar number) override {
    const auto* integer = std::get_if<int64_t>(&number);
    on_word(name, integer ? std::to_string(*integer) : fmt::format("{}", std::get<double>(number)));
  }
  void on_word(std::string_view name, std::string_view word) override {
    text_.append(indent_, ' ').append(name).append(": ").append(word) += '\n';
  }
  void enter(std::string_view name) override {
    text_.append(indent_, ' ').append(name).append(":\n");
    indent_ += 2;
  }
  void leave() override { indent_ -= 2; }

  std::string& text_;
  int indent_ = 2;
};

class BufferFinder final : public FieldVisitor {
 public:
  explicit BufferFinder(const std::function<void(BufferId&, Dim&)>& found) : found_(found) {}

 private:
  void on_access(std::string_view /*name*/, Access& access) override {
    if (access.buffer >= 0) found_(access.buffer, access.position);
  }
  void on_formula(std::string_view /*name*/, Formula& formula) override {
    for (Expr& expr : formula.exprs) {
      if (expr.kind == Expr::Kind::kLoad) found_(expr.buffer, expr.position);
    }
  }

  const std::function<void(BufferId&, Dim&)>& found_;
};

class FormulaFinder final : public FieldVisitor {
 public:
  explicit FormulaFinder(const std::function<void(const Formula&)>& found) : found_(found) {}

 private:
  void on_formula(std::string_view /*name*/, Formula& formula) override { found_(formula); }

  const std::function<void(const Formula&)>& found_;
};

}  // namespace

std::string_view to_string(Stage::Kind kind) {
  static constexpr auto kNames = std::to_array<std::string_view>({"map", "reduce", "scan"});
  return kNames[static_cast<size_t>(kind)];
}

std::optional<Kernel> Kernel::with_config(std::string_view text) const {
  if (text.empty()) return std::nullopt;
  Kernel changed = *this;
  return changed.body().read_config(text) ? std::optional(std::move(changed)) : std::nullopt;
}

void Kernel::for_each_buffer(const std::function<void(BufferId&, Dim&)>& visit) {
  BufferFinder finder(visit);
  body_->visit(finder);
}

void Kernel::for_each_formula(const std::function<void(const Formula&)>& visit) const {
  FormulaFinder finder(visit);
  body_->visit(finder);
}

std::vector<BufferId> Kernel::mentioned_buffers() const {
  std::vector<BufferId> ids;
  const std::function<void(BufferId&, Dim&)> note = [&](BufferId id, const Dim& /*position*/) {
    if (std::ranges::find(ids, id) == ids.end()) ids.push_back(id);
  };
  BufferFinder finder(note);
  body_->visit(finder);
  return ids;
}

std::string to_string(const Kernel& kernel) {
  std::string text = std::string(kernel.family()) + "(";
  for (size_t slot = 0; slot < kernel.buffers.size(); ++slot) {
    const Kernel::Buffer& buffer = kernel.buffers[slot];
    text += fmt::format("{}b{}: {}", slot == 0 ? "" : ", ", slot, to_string(buffer.dtype));
    if (buffer.scratch_offset) text += fmt::format(" in scratch at {}", to_string(*buffer.scratch_offset));
  }
  text += kernel.runs_once ? "), run once\n" : ")\n";
  TextWriter writer(text);
  kernel.body_->visit(writer);
  return text;
}

}  // namespace fusee
