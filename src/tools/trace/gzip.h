// Decompresses gzipped trace files.
#pragma once

#include <string>
#include <string_view>

namespace fusee::trace {

inline bool is_gzip(std::string_view bytes) { return bytes.starts_with("\x1f\x8b"); }

/// For a truncated stream, returns what can be decoded. Throws an Error if it is damaged, or holds more than 4 GiB.
std::string gunzip(std::string_view bytes);

}  // namespace fusee::trace
