#pragma once

#include <functional>

#include "support/bytes.h"

namespace fusee::test {

/// Each NAME_fuzzer.cpp defines it. It may refuse the file with an Error; any other exception is a fault.
void fuzz(const Bytes& file);

/// For what must not fail on a file that was accepted: an Error from `check` becomes a fault.
void must_hold(const std::function<void()>& check);

}  // namespace fusee::test
