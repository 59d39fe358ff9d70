// The binary encoding of programs. Numbers are varints, a list starts with its length, and dtypes and ISAs are stored
// by name. The order of the fields below is the format: a change needs a new kArtefactVersion, and a reader for the old
// version.
#pragma once

#include <array>
#include <bit>
#include <string>
#include <type_traits>
#include <vector>

#include "plan/plan.h"
#include "plan/state.h"

namespace fusee::serial {

void fields(auto& archive, Symbol& x) { archive(x.name, x.hint); }
void fields(auto& archive, Port& x) { archive(x.name, x.type.dtype, x.type.shape); }
void fields(auto& archive, Requirement& x) { archive(x.slack, x.elements, x.failure); }
void fields(auto& archive, KernelImage& x) { archive(x.name, x.bytes, x.entry); }
void fields(auto& archive, Location& x) { archive(x.space, x.index, x.offset); }
void fields(auto& archive, Step& x) { archive(x.kernel, x.buffers, x.tasks, x.scratch_bytes, x.work, x.origin); }
void fields(auto& archive, Loop::Cursor& x) { archive(x.step, x.buffer, x.stride); }
void fields(auto& archive, Loop& x) {
  archive(x.begin, x.end, x.trips, x.index, x.first_condition, x.next_condition, x.cursors);
}
void fields(auto& archive, Phase::Need& x) { archive(x.location, x.bytes); }
void fields(auto& archive, Phase::Assignment& x) { archive(x.symbol, x.size); }
void fields(auto& archive, Phase& x) {
  archive(x.end, x.requirements, x.needs, x.then, x.symbols, x.source, x.loop, x.assignments);
}
void fields(auto& archive, Plan& x) { archive(x.inputs, x.outputs, x.slot_bytes, x.steps, x.loops); }
void fields(auto& archive, Program& x) { archive(x.isa, x.symbols, x.requirements, x.kernels, x.run); }
void fields(auto& archive, OutputAlias& x) { archive(x.output, x.input); }
void fields(auto& archive, Append& x) {
  archive(x.input, x.output, x.axis, x.input_length, x.output_length, x.capacity);
}
void fields(auto& archive, UpdatedBuffer& x) { archive(x.input, x.output, x.initial); }

/// The traversal that Writer and Reader share. It splits each value into parts for which `Archive::transfer` has an
/// overload.
template <class Archive>
class Walker {
 public:
  void operator()(auto&... values) { (walk(values), ...); }

 private:
  friend Archive;
  Walker() = default;

  template <class T>
  void walk(T& value) {
    auto& self = static_cast<Archive&>(*this);
    if constexpr (requires { self.transfer(value); }) {
      self.transfer(value);
    } else if constexpr (std::is_integral_v<T> || std::is_enum_v<T>) {
      auto wide = static_cast<int64_t>(value);
      self.transfer(wide);
      value = static_cast<T>(wide);
    } else if constexpr (std::is_same_v<T, double>) {
      auto bits = std::bit_cast<int64_t>(value);
      self.transfer(bits);
      value = std::bit_cast<double>(bits);
    } else if constexpr (requires { value.emplace_back(); }) {
      // A list grows as it is read, so a corrupt length exhausts the input before it can exhaust memory.
      int64_t length = std::ssize(value);
      self.transfer(length);
      for (int64_t i = 0; i < length; ++i) walk(i < std::ssize(value) ? value[i] : value.emplace_back());
    } else if constexpr (requires { value.has_value(); }) {
      int64_t present = value ? 1 : 0;
      self.transfer(present);
      if (present != 0) walk(value ? *value : value.emplace());
    } else if constexpr (requires { value.fields(self); }) {
      value.fields(self);
    } else {
      fields(self, value);
    }
  }
};

class Writer : public Walker<Writer> {
 public:
  void transfer(int64_t& number);
  void transfer(std::string& text);
  void transfer(std::vector<std::byte>& bytes);
  void transfer(DType& dtype);
  void transfer(Isa& isa);
  void transfer(Location::Space& space);
  void transfer(Dim& dim);

  std::string finish() && { return std::move(bytes_); }

 private:
  void put(int64_t number);
  void put(std::string_view text);
  void put(const Dim& dim);

  std::string bytes_;
};

/// Throws an Error for malformed input.
class Reader : public Walker<Reader> {
 public:
  explicit Reader(std::string_view bytes) : rest_(bytes) {}

  void transfer(int64_t& number);
  void transfer(std::string& text);
  void transfer(std::vector<std::byte>& bytes);
  void transfer(DType& dtype);
  void transfer(Isa& isa);
  void transfer(Location::Space& space);
  void transfer(Dim& dim);

  /// One more than the highest symbol id in the Dims read so far.
  int64_t symbols_used() const { return symbols_used_; }

 private:
  int64_t number();
  int64_t number_below(int64_t limit);
  std::string_view text();
  Dim dim(int depth);

  std::string_view rest_;
  int64_t symbols_used_ = 0;
};

}  // namespace fusee::serial
