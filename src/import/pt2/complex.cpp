#include "import/pt2/complex.h"

#include <algorithm>

#include "import/pt2/complex_parts.h"
#include "import/pt2/complex_writes.h"
#include "import/pt2/sharing.h"
#include "support/error.h"

namespace fusee::pt2 {
namespace {

using Subgraph = std::shared_ptr<const Block>;

/// Ops that treat the real and the imaginary parts alike, and so run once on each.
struct PartwiseOps {
  std::string_view names;
  /// The positions of the arguments that give elements. Of any other complex argument, only the type is read.
  std::vector<size_t> sources;
};

const PartwiseOps kPartwise[] = {
    {"alias, detach, lift_fresh, lift_fresh_copy, positive, resolve_conj, resolve_neg, clone, contiguous, to, "
     "_to_copy, "
     "type_as, view, _unsafe_view, view_as, reshape, reshape_as, flatten, unflatten, ravel, squeeze, unsqueeze, "
     "expand, "
     "expand_as, broadcast_to, permute, transpose, t, numpy_T, mT, swapaxes, swapdims, movedim, moveaxis, slice, "
     "narrow, "
     "select, diagonal, unfold, split, split_with_sizes, chunk, tensor_split, unbind, index, index_select, gather, "
     "take, "
     "take_along_dim, embedding, flip, roll, repeat, tile, repeat_interleave, tril, triu, cat, concat, concatenate, "
     "stack, hstack, vstack, sum, mean, cumsum, zero",
     {0}},
    {"copy, fill, slice_scatter, select_scatter, diagonal_scatter", {0, 1}},
    {"index_put, masked_fill, constant_pad_nd", {0, 2}},
    {"pad, index_copy, scatter_add", {0, 3}},
    {"where", {1, 2}},
    {"scalar_tensor", {0}},
    {"full, full_like", {1}},
    {"new_full", {2}},
    {"zeros, zeros_like, new_zeros, empty, empty_like, new_empty, sym_size, sym_numel, _assert_tensor_metadata", {}},
};

/// Writes the real form of one block.
class Lowering {
 public:
  Lowering(Program& program, const Block& source) : program_(program), source_(source) {
    block_.tensors = source.tensors;
  }

  /// Each complex input and output becomes two.
  Block subgraph() && {
    block_.inputs = declared(source_.inputs);
    for (const Operation& operation : source_.operations) lower(operation);
    block_.outputs = in_pairs(source_.outputs);
    return std::move(block_);
  }

  /// The inputs and outputs keep their places. A complex weight gets a last axis for its two parts.
  Block main() && {
    block_.inputs = source_.inputs;
    block_.outputs = source_.outputs;
    for (size_t i = 0; i < source_.inputs.size(); ++i) {
      const Argument& name = source_.inputs[i];
      std::optional<Weight>& weight = program_.inputs[i].weight;
      require(!weight || weight->info.is_complex == is_complex(name), "it is corrupt: a weight has two dtypes");
      if (!is_complex(name)) continue;
      if (!weight) program_.missing.insert("complex inputs (pass torch.view_as_real of them)");
      if (weight) block_.tensors[name_of(name)] = weight->info = interleaved(weight->info);
      writer_.start("", *source_.info(name));
      values_[name_of(name)] = from_last_axis(name);
    }
    for (const Operation& operation : source_.operations) lower(operation);
    for (const Output& output : program_.outputs) {
      if (is_complex(source_.outputs[output.place]))
        program_.missing.insert("complex outputs (return torch.view_as_real of them)");
    }
    return std::move(block_);
  }

 private:
  static TensorInfo interleaved(TensorInfo info) {
    const auto doubled = [](const Size& size) { return Size{(Dim(size.traced) * 2).constant()}; };
    std::ranges::transform(info.strides, info.strides.begin(), doubled);
    info.offset = doubled(info.offset);
    info.sizes.push_back({2});
    info.strides.push_back({1});
    info.is_complex = false;
    return info;
  }

  bool is_complex(const Argument& argument) const {
    if (const auto* list = std::get_if<Argument::List>(&argument.value))
      return std::ranges::any_of(*list, [&](const Argument& item) { return is_complex(item); });
    const TensorInfo* info = source_.info(argument);
    return info ? info->is_complex : program_.complex_numbers.contains(name_of(argument));
  }

  /// The parts of a complex tensor.
  const Complex& parts(const Argument& argument) const {
    const auto found = values_.find(name_of(argument));
    require(found != values_.end(), "it is corrupt: nothing defines the complex tensor '{}'", name_of(argument));
    return found->second;
  }

  /// Declares the parts of each complex name, and lists them in its place.
  Argument::List declared(const Argument::List& names) {
    for (const Argument& name : names) {
      const TensorInfo* info = source_.info(name);
      if (info && info->is_complex) values_[name_of(name)] = {writer_.declare(*info), writer_.declare(*info)};
    }
    return in_pairs(names);
  }

  /// The arguments of a higher-order op, with two parts for each complex tensor, and with their subgraphs lowered.
  Argument::List in_pairs(const Argument::List& arguments) {
    Argument::List result;
    for (const Argument& argument : arguments) {
      if (const auto* list = std::get_if<Argument::List>(&argument.value)) {
        result.push_back({in_pairs(*list)});
      } else if (const auto* graph = std::get_if<Subgraph>(&argument.value)) {
        result.push_back({std::make_shared<const Block>(Lowering(program_, **graph).subgraph())});
      } else if (is_complex(argument)) {
        result.insert(result.end(), {parts(argument).real.name, parts(argument).imag.name});
      } else {
        result.push_back(argument);
      }
    }
    return result;
  }

  /// Any tensor or number, in the result's dtype.
  Complex operand(const Argument& argument) {
    if (!is_complex(argument)) return from_real(writer_.converted(argument));
    const auto number = program_.complex_numbers.find(name_of(argument));
    if (number != program_.complex_numbers.end())
      return {writer_.converted({number->second.real()}), writer_.converted({number->second.imag()})};
    const Complex& z = parts(argument);
    if (z.real.info().dtype == writer_.result().dtype) return z;
    return {writer_.converted(z.real.name), writer_.converted(z.imag.name)};
  }

  /// The real or the imaginary part of a tensor, a number or a list of them. Numbers stay numbers.
  Argument part_of(const Argument& argument, bool imaginary) {
    if (const auto* list = std::get_if<Argument::List>(&argument.value)) {
      Argument::List items;
      for (const Argument& item : *list) items.push_back(part_of(item, imaginary));
      return {std::move(items)};
    }
    if (source_.info(argument)) return imaginary ? operand(argument).imag.name : operand(argument).real.name;
    const auto number = program_.complex_numbers.find(name_of(argument));
    if (number != program_.complex_numbers.end()) return {imaginary ? number->second.imag() : number->second.real()};
    return imaginary && !std::holds_alternative<std::monostate>(argument.value) ? Argument{0.0} : argument;
  }

  Complex from_last_axis(const Argument& x) {
    const auto part = [&](int64_t index) {
      return writer_.call("select.int", {x, {int64_t{-1}}, {index}}, writer_.result());
    };
    return {part(0), part(1)};
  }

  void lower(const Operation& operation) {
    const auto takes_complex = [&](const Argument& argument) { return is_complex(argument); };
    const TensorInfo* result = operation.results.empty() ? nullptr : source_.info(operation.results[0]);
    const bool gives_complex = std::ranges::any_of(operation.results, takes_complex);
    writer_.start(operation.module, result ? *result : TensorInfo());
    if (operation.target.starts_with("higher_order.")) {
      Operation lowered = operation;
      lowered.arguments = in_pairs(operation.arguments);
      lowered.results = declared(operation.results);
      return writer_.append(std::move(lowered));
    }
    bool has_complex = gives_complex;
    for_each_argument(operation, [&](const Argument& argument) { has_complex = has_complex || is_complex(argument); });
    if (!has_complex) return writer_.append(operation);
    if (run_on_parts(operation, gives_complex)) return;
    if (result && operation.results.size() == 1 && !operation.arguments.empty() &&
        (gives_complex ? compute_complex(operation) : compute_real(operation)))
      return;
    program_.missing.insert(operation.target + " with complex numbers");
    declared(operation.results);
  }

  // Each of the next three returns whether it knows the op.

  bool run_on_parts(const Operation& operation, bool gives_complex) {
    const auto* found =
        std::ranges::find_if(kPartwise, [&](const PartwiseOps& ops) { return is_one_of(operation, ops.names); });
    if (found == std::end(kPartwise) || operation.target == "aten.view.dtype" ||
        operation.target == "aten.where.default")
      return false;
    const auto is_source = [&](size_t i) { return std::ranges::count(found->sources, i) > 0; };
    for (size_t i = 0; i < operation.arguments.size(); ++i) {
      if (!gives_complex && is_source(i) && is_complex(operation.arguments[i])) return false;
    }
    for (const auto& [name, argument] : operation.keywords) {
      if (is_complex(argument)) return false;
    }
    std::vector<Operation> lowered(gives_complex ? 2 : 1, operation);
    for (size_t side = 0; side < lowered.size(); ++side) {
      for (size_t i = 0; i < operation.arguments.size(); ++i) {
        Argument& argument = lowered[side].arguments[i];
        if (gives_complex && is_source(i)) {
          argument = part_of(argument, side == 1);
        } else if (is_complex(argument)) {
          argument = parts(argument).real.name;
        }
      }
    }
    declared(operation.results);
    for (size_t side = 0; side < lowered.size(); ++side) {
      for (Argument& name : lowered[side].results) {
        if (gives_complex) name = side == 1 ? parts(name).imag.name : parts(name).real.name;
      }
      writer_.append(std::move(lowered[side]));
    }
    return true;
  }

  bool compute_real(const Operation& operation) {
    if (!is_one_of(operation, "real, imag, abs, absolute, angle, view_as_real") || writes_in_place(operation))
      return false;
    const Complex z = parts(operation.arguments[0]);
    Operation last{.target = "aten.alias.default", .results = operation.results};
    if (is_one_of(operation, "real")) last.arguments = {z.real.name};
    if (is_one_of(operation, "imag")) last.arguments = {z.imag.name};
    if (is_one_of(operation, "abs, absolute")) last.arguments = {magnitude(z).name};
    if (is_one_of(operation, "angle")) last.arguments = {angle(z).name};
    if (is_one_of(operation, "view_as_real")) {
      last.target = "aten.stack.default";
      last.arguments = {{Argument::List{z.real.name, z.imag.name}}, {int64_t{-1}}};
    }
    writer_.append(std::move(last));
    return true;
  }

  bool compute_complex(const Operation& operation) {
    std::optional<Complex> z = formula(operation);
    if (!z) return false;
    if (writes_in_place(operation)) {
      const Complex& self = parts(operation.arguments[0]);
      z = {writer_.call("copy_.default", {self.real.name, z->real.name}, writer_.result()),
           writer_.call("copy_.default", {self.imag.name, z->imag.name}, writer_.result())};
    }
    values_[name_of(operation.results[0])] = {z->real, z->imag};
    return true;
  }

  /// The result of an op that mixes the parts, or that makes them. Empty for an op that has no formula here.
  std::optional<Complex> formula(const Operation& operation) {
    const auto is = [&](std::string_view names) { return is_one_of(operation, names); };
    const Argument& self = operation.arguments[0];
    if (is("view_as_complex")) return from_last_axis(self);
    if (is("conj, _conj, conj_physical, _conj_physical")) return conjugate(operand(self));
    if (is("mH, adjoint, matrix_H")) {
      const Complex z = operand(self);
      return conjugate({writer_.call("mT.default", {z.real.name}, writer_.result()),
                        writer_.call("mT.default", {z.imag.name}, writer_.result())});
    }
    if (is("ones, ones_like, new_ones")) {
      Operation real = operation;
      if (is_complex(self)) real.arguments[0] = parts(self).real.name;
      const Part ones = writer_.declare(writer_.result());
      real.results = {ones.name};
      writer_.append(std::move(real));
      return from_real(ones);
    }
    if (is("neg, negative")) return -operand(self);
    if (is("exp")) return exp(operand(self));
    if (is("log")) return log(operand(self));
    if (is("reciprocal")) return operand({1.0}) / operand(self);
    if (is("square")) return operand(self) * operand(self);
    return operation.arguments.size() > 1 ? binary_formula(operation) : std::nullopt;
  }

  std::optional<Complex> binary_formula(const Operation& operation) {
    const auto is = [&](std::string_view names) { return is_one_of(operation, names); };
    const Argument& self = operation.arguments[0];
    const Argument& other = operation.arguments[1];
    if (is("polar")) return polar(operand(self).real, operand(other).real);
    if (is("complex")) {
      const Part real = writer_.declare(writer_.result());
      const Part imag = writer_.declare(writer_.result());
      writer_.append({.target = "aten.broadcast_tensors.default",
                      .arguments = {{Argument::List{self, other}}},
                      .results = {real.name, imag.name}});
      return Complex{writer_.converted(real.name), writer_.converted(imag.name)};
    }
    if (is("add")) return operand(self) + times_alpha(operation, other);
    if (is("sub, subtract")) return operand(self) - times_alpha(operation, other);
    if (is("rsub")) return operand(other) - times_alpha(operation, self);
    if (is("mul, multiply")) return operand(self) * operand(other);
    if (is("div, divide, true_divide")) return operand(self) / operand(other);
    const auto* exponent = std::get_if<int64_t>(&other.value);
    if (is("pow") && exponent && *exponent == 2) return operand(self) * operand(self);

    const std::string op = operation.target.substr(operation.target.find('.') + 1);
    if (is("matmul, linalg_matmul, mm, bmm, mv, dot, outer")) {
      return product(operand(self), operand(other), [&](const Part& a, const Part& b) {
        return writer_.call(op, {a.name, b.name}, writer_.result());
      });
    }
    const auto* factors = std::get_if<Argument::List>(&other.value);
    if (!is("einsum") || !factors || factors->size() != 2) return std::nullopt;
    return product(operand(factors->front()), operand(factors->back()), [&](const Part& a, const Part& b) {
      return writer_.call(op, {self, {Argument::List{a.name, b.name}}}, writer_.result());
    });
  }

  /// A term of a sum, times the op's `alpha` if it has one.
  Complex times_alpha(const Operation& operation, const Argument& term) {
    const Argument* alpha = operation.arguments.size() > 2 ? &operation.arguments[2] : nullptr;
    for (const auto& [name, argument] : operation.keywords) {
      if (name == "alpha") alpha = &argument;
    }
    if (!alpha) return operand(term);
    // The product has the term's sizes, which may be smaller than the sum's.
    const Complex z = operand(term);
    const TensorInfo sum = writer_.result();
    writer_.start(operation.module, z.real.info());
    Complex scaled = z * operand(*alpha);
    writer_.start(operation.module, sum);
    return scaled;
  }

  Program& program_;
  const Block& source_;
  Block block_;
  BlockWriter writer_{block_};
  std::unordered_map<std::string, Complex> values_;  ///< By the names of the source's complex tensors.
};

}  // namespace

void lower_complex_numbers(Program& program) {
  if (!program.has_complex_numbers) return;
  refuse_lost_writes(program);
  program.main = Lowering(program, program.main).main();
}

}  // namespace fusee::pt2
