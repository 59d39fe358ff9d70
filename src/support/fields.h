// Lets generic code walk a struct's fields by name, as for printing it or for finding the buffers that it mentions.
#pragma once

/// Goes inside a struct, and lists all its data members in order. It defines `visit_fields(visitor)`, which calls
/// `visitor("a, b", a, b)`. A list that leaves a member out does not compile.
#define FUSEE_FIELDS(...)               \
  template <class Visitor>              \
  void visit_fields(Visitor& visitor) { \
    auto& [__VA_ARGS__] = *this;        \
    visitor(#__VA_ARGS__, __VA_ARGS__); \
  }
