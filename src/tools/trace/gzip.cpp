#include "tools/trace/gzip.h"

#define ZLIB_CONST
#include <zlib.h>

#include <array>
#include <limits>
#include <memory>

#include "support/error.h"

namespace fusee::trace {

std::string gunzip(std::string_view bytes) {
  constexpr size_t kMostBytes = std::numeric_limits<uInt>::max();
  constexpr int kGzipHeader = 16;
  require(bytes.size() <= kMostBytes, "it is larger than 4 GiB");
  z_stream stream{.next_in = reinterpret_cast<const Bytef*>(bytes.data()), .avail_in = static_cast<uInt>(bytes.size())};
  if (inflateInit2(&stream, MAX_WBITS + kGzipHeader) != Z_OK) throw std::bad_alloc();
  const std::unique_ptr<z_stream, int (*)(z_stream*)> ending(&stream, inflateEnd);

  std::string text;
  std::array<char, 1 << 16> block{};
  while (true) {
    stream.next_out = reinterpret_cast<Bytef*>(block.data());
    stream.avail_out = block.size();
    const int code = inflate(&stream, Z_NO_FLUSH);
    text.append(block.data(), block.size() - stream.avail_out);
    require(text.size() <= kMostBytes, "it holds more than 4 GiB");
    if (code == Z_BUF_ERROR) return text;
    require(code == Z_OK || code == Z_STREAM_END, "its gzip data is damaged: {}", stream.msg ? stream.msg : "");
    if (code == Z_OK) continue;
    if (!is_gzip(bytes.substr(bytes.size() - stream.avail_in))) return text;
    inflateReset(&stream);  // Another member follows.
  }
}

}  // namespace fusee::trace
