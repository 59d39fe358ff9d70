#include "import/source/npy.h"

#include "testing/graphs.h"
#include "testing/tensors.h"

namespace fusee::test {
namespace {

using namespace std::string_literals;

std::string npy(const std::string& header, const std::string& data, char version = 1) {
  return "\x93NUMPY"s + version + '\0' + static_cast<char>(header.size()) + std::string(version == 1 ? 1 : 3, '\0') +
         header + data;
}

std::string header(const std::string& descr, const std::string& shape, const std::string& fortran = "False") {
  return "{'descr': " + descr + ", 'fortran_order': " + fortran + ", 'shape': " + shape + ", }";
}

TEST(Npy, WritesWhatNumPyWrites) {
  EXPECT_EQ(encode_npy(tensor(DType::kI16, {2}, {1, -2})),
            npy(header("'<i2'", "(2,)") + std::string(60, ' ') + '\n', "\1\0\xfe\xff"s));
}

TEST(Npy, ReadsWhatItWrites) {
  Random random(0);
  for (const DType dtype : kDTypes) {
    for (const std::vector<int64_t>& shape : {std::vector<int64_t>{}, {0}, {5}, {2, 0, 3}, {2, 3, 4}}) {
      const Tensor written = random_tensor(dtype, shape, random);
      expect_same_bits(decode_npy(encode_npy(written)),
                       dtype == DType::kBF16 ? converted(written, DType::kF32) : written);
    }
  }
}

TEST(Npy, ReadsEachVersionAndOrder) {
  for (const char version : {1, 2, 3}) {
    expect_same_bits(decode_npy(npy(header("'>i2'", "(2,)"), "\1\0\xff\xfe"s, version)),
                     tensor(DType::kI16, {2}, {256, -2}));
  }
  expect_same_bits(decode_npy(npy(header("'|u1'", "(2, 3, 2)", "True"), "\0\6\2\10\4\12\1\7\3\11\5\13"s)),
                   tensor(DType::kU8, {2, 3, 2}, {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11}));
  expect_same_bits(decode_npy(npy(R"({"shape":(2L,),"fortran_order":False,"descr":"b1"})", "\7\0"s)),
                   tensor(DType::kBool, {2}, {1, 0}));
}

TEST(Npy, RefusesOddFilesByCause) {
  const auto expect_refused = [](const std::string& bytes, const std::string& cause) {
    EXPECT_THAT([&] { decode_npy(bytes); }, throws(cause));
  };
  expect_refused("", "the file is empty");
  expect_refused("1,2,3\n", "it is not a .npy file");
  expect_refused("PK\3\4", "it is a zip archive");
  expect_refused(npy("", "", 4), "it has version 4.0");
  expect_refused(npy(header("'<c8'", "()"), ""), "its dtype is '<c8'");
  expect_refused(npy(header("'|O'", "()"), ""), "its dtype is '|O'");
  expect_refused(npy(header("[('a', '<f4')]", "()"), ""), "it holds records");
  expect_refused(npy(header("'<f4'", "(-1,)"), ""), "expected a size");
  expect_refused(npy(header("'<f4'", "(4294967296, 4294967296)"), ""), "overflows");
  expect_refused(npy(header("'<f4'", "(1000000000000,)"), "abc"), "needs 4000000000000 bytes of data, but it has 3");
  expect_refused(npy(header("'|u1'", "(2,)"), "abc"), "save one array to a file");
  expect_refused(npy("{'descr': '<f4'}", ""), "lacks one of");
  expect_refused(npy("{'descr", ""), "its header is malformed");
}

TEST(Npy, RefusesAFileThatIsCutAnywhere) {
  const std::string whole = encode_npy(Tensor::zeros(DType::kF32, {2, 3}));
  for (size_t length = 1; length < whole.size(); ++length) {
    EXPECT_THAT([&] { decode_npy(whole.substr(0, length)); },
                throws(length < 128 ? "ends inside its header" : "cut short"));
  }
}

}  // namespace
}  // namespace fusee::test
