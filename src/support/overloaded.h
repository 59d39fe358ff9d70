// The usual helper for visiting a std::variant with a set of lambdas.
#pragma once

namespace fusee {

/// A visitor for std::visit, made of lambdas.
template <class... Cases>
struct Overloaded : Cases... {
  using Cases::operator()...;
};

}  // namespace fusee
