// The lower level of the .fir parser: reads numbers, sizes, types and attributes from tokens.
#pragma once

#include <span>
#include <string>
#include <unordered_map>
#include <vector>

#include "graph/text_attributes.h"
#include "graph/text_lexer.h"

namespace fusee::text {

/// A cursor over tokens that reads the parts of a statement. A mistake is a SyntaxError.
class Reader {
 public:
  explicit Reader(std::vector<Token> tokens) : tokens_(std::move(tokens)) {}

  size_t position() const { return position_; }
  void seek(size_t position) { position_ = position; }

  const Token& peek(size_t ahead = 0) const;
  const Token& take();
  /// Takes this word or punctuation mark if it is next.
  bool accept(std::string_view spelling);
  void expect(std::string_view spelling);
  /// `what` completes "expected ...".
  const Token& expect(Token::Kind kind, std::string_view what);
  [[noreturn]] void unexpected(std::string_view what) const;

  /// Declares the next symbol, which later sizes may use by its label.
  void declare_symbol(const Token& label);
  const std::vector<std::string>& symbol_labels() const { return symbol_labels_; }

  int64_t integer();
  DType dtype();
  Type type();
  Scalar scalar(DType dtype);
  /// Reads all the attributes that follow, in any order, into their fields. `owner` is the statement's keyword.
  void attributes(const Token& owner, std::span<const Attribute> attributes);

 private:
  int64_t magnitude(bool negative);
  int small_integer();
  double real(DType dtype);
  double nan_value();
  ReduceKind reduce_kind();

  Dim dim(int depth = 0);
  Dim factor(int depth);

  template <class Read>
  auto list(Read read) -> std::vector<decltype(read())>;
  template <class T>
  void window_column(WindowColumn<T> column);
  void field(const Field& field);

  std::vector<Token> tokens_;
  size_t position_ = 0;
  std::vector<std::string> symbol_labels_;
  std::unordered_map<std::string, Dim> symbols_;
};

}  // namespace fusee::text
