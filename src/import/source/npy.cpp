#include "import/source/npy.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <bit>
#include <charconv>
#include <cstring>
#include <optional>

#include "graph/scalar.h"
#include "shape/integer.h"
#include "support/error.h"

namespace fusee {
namespace {

static_assert(std::endian::native == std::endian::little);

constexpr std::string_view kMagic = "\x93NUMPY";

/// NumPy's code for a dtype other than bf16: its kind and its size in bytes, as in "f4".
std::string code_of(DType dtype) {
  if (dtype == DType::kBool) return "b1";
  return fmt::format("{}{}", is_float(dtype) ? 'f' : is_unsigned(dtype) ? 'u' : 'i', size_of(dtype));
}

struct Header {
  DType dtype;
  bool big_endian;
  bool column_major;
  std::vector<int64_t> shape;
};

/// Reads the Python dictionary that describes the array.
class HeaderReader {
 public:
  explicit HeaderReader(std::string_view text) : rest_(text) {}

  Header read() {
    std::optional<std::string_view> descr;
    std::optional<bool> column_major;
    std::optional<std::vector<int64_t>> shape;
    sequence("{", "}", [&] {
      const std::string_view key = string();
      expect(":");
      if (key == "descr") {
        require(!accept("["), "it holds records, not plain numbers");
        descr = string();
      } else if (key == "fortran_order") {
        column_major = accept("True");
        if (!*column_major) expect("False");
      } else {
        require(key == "shape", "its header has the unknown key '{}'", key);
        shape.emplace();
        sequence("(", ")", [&] { shape->push_back(size()); });
      }
    });
    require(descr && column_major && shape, "its header lacks one of descr, fortran_order and shape");
    return {dtype_of(*descr), descr->starts_with('>'), *column_major, *shape};
  }

 private:
  static DType dtype_of(std::string_view descr) {
    const std::string_view code = descr.substr(descr.find_first_of("<>|=") == 0 ? 1 : 0);
    for (const DType dtype : kDTypes) {
      if (dtype != DType::kBF16 && code_of(dtype) == code) return dtype;
    }
    fail("its dtype is '{}', and Fusee reads bool, uint8, int8 to int64 and float16 to float64", descr);
  }

  bool accept(std::string_view text) {
    rest_.remove_prefix(std::min(rest_.find_first_not_of(" \t\r\n"), rest_.size()));
    if (!rest_.starts_with(text)) return false;
    rest_.remove_prefix(text.size());
    return true;
  }

  void expect(std::string_view text) { require(accept(text), "its header is malformed: expected {}", text); }

  template <class Read>
  void sequence(std::string_view open, std::string_view close, Read read) {
    expect(open);
    while (!accept(close)) {
      read();
      if (!accept(",")) return expect(close);
    }
  }

  std::string_view string() {
    const std::string_view mark = accept("\"") ? "\"" : "'";
    if (mark == "'") expect(mark);
    const std::string_view text = rest_.substr(0, rest_.find(mark));
    rest_.remove_prefix(text.size());
    expect(mark);
    return text;
  }

  int64_t size() {
    int64_t value = 0;
    const auto [end, error] = std::from_chars(rest_.data(), rest_.data() + rest_.size(), value);
    require(error == std::errc() && value >= 0, "its header is malformed: expected a size");
    rest_.remove_prefix(end - rest_.data());
    accept("L");  // Python 2 marked its long integers.
    return value;
  }

  std::string_view rest_;
};

/// Removes the header from the front of `bytes`.
Header take_header(std::string_view& bytes) {
  require(!bytes.empty(), "the file is empty");
  require(!bytes.starts_with("PK"), "it is a zip archive, such as an .npz or .pt file; save one array with numpy.save");
  require(bytes.starts_with(kMagic.substr(0, bytes.size())), "it is not a .npy file; write it with numpy.save");
  const auto take = [&](size_t count) {
    require(count <= bytes.size(), "the file ends inside its header");
    const std::string_view front = bytes.substr(0, count);
    bytes.remove_prefix(count);
    return front;
  };
  take(kMagic.size());
  const int major = static_cast<uint8_t>(take(1)[0]);
  const int minor = static_cast<uint8_t>(take(1)[0]);
  require(major >= 1 && major <= 3 && minor == 0, "it has version {}.{} of the format, and Fusee reads 1.0 to 3.0",
          major, minor);
  const std::string_view field = take(major == 1 ? 2 : 4);
  uint32_t length = 0;
  std::memcpy(&length, field.data(), field.size());
  return HeaderReader(take(length)).read();
}

/// Where a column-major array keeps the element whose row-major position is `position`.
int64_t column_major_position(int64_t position, const std::vector<int64_t>& shape) {
  int64_t result = 0;
  for (size_t axis = shape.size(); axis-- > 0; position /= shape[axis]) {
    result = result * shape[axis] + position % shape[axis];
  }
  return result;
}

}  // namespace

Tensor decode_npy(std::string_view bytes) {
  const Header header = take_header(bytes);
  const int size = size_of(header.dtype);
  int64_t needed = size;
  for (const int64_t extent : header.shape) needed = checked_mul(needed, extent);
  require(std::ssize(bytes) == needed, "its shape needs {} bytes of data, but it has {}{}", needed, bytes.size(),
          std::ssize(bytes) < needed ? "; the file is cut short" : "; save one array to a file");

  Tensor tensor = Tensor::zeros(header.dtype, header.shape);
  for (int64_t i = 0; i < needed / size; ++i) {
    std::byte* element = &tensor.bytes[i * size];
    std::memcpy(element, &bytes[(header.column_major ? column_major_position(i, header.shape) : i) * size], size);
    if (header.big_endian) std::reverse(element, element + size);
  }
  // NumPy takes any byte but 0 for true, and kernels only 1.
  return header.dtype == DType::kBool ? converted(tensor, DType::kBool) : tensor;
}

std::string encode_npy(const Tensor& tensor) {
  if (tensor.dtype == DType::kBF16) return encode_npy(converted(tensor, DType::kF32));
  std::string header = fmt::format("{{'descr': '{}{}', 'fortran_order': False, 'shape': ({}{}), }}",
                                   size_of(tensor.dtype) == 1 ? '|' : '<', code_of(tensor.dtype),
                                   fmt::join(tensor.shape, ", "), tensor.shape.size() == 1 ? "," : "");
  // The data starts at a multiple of 64 bytes, after the version, the header's length and the header.
  constexpr size_t kPrefix = kMagic.size() + 4;
  header += std::string(63 - (kPrefix + header.size()) % 64, ' ') + '\n';
  std::string bytes(kMagic);
  bytes += {1, 0, static_cast<char>(header.size() % 256), static_cast<char>(header.size() / 256)};
  bytes += header;
  bytes += std::string_view(tensor.data<char>(), tensor.bytes.size());
  return bytes;
}

Tensor converted(const Tensor& tensor, DType dtype) {
  Tensor result = Tensor::zeros(dtype, tensor.shape);
  for (int64_t i = 0, count = tensor.numel(); i < count; ++i) {
    store_scalar(result.bytes.data(), dtype, i, load_scalar(tensor.bytes.data(), tensor.dtype, i));
  }
  return result;
}

}  // namespace fusee
