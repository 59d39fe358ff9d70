#include <map>

#include "fuzz/fuzzer.h"
#include "graph/verify.h"
#include "import/pt2/source.h"

namespace fusee::test {
namespace {

void append(std::string& bytes, uint64_t number, int size) {
  bytes.append(reinterpret_cast<const char*>(&number), size);
}

/// A zip archive with no compression and no checksums.
std::string zipped(const std::map<std::string, std::string_view>& members) {
  std::string file;
  std::string directory;
  for (const auto& [name, content] : members) {
    std::string header(14, '\0');
    for (int twice = 0; twice < 2; ++twice) append(header, content.size(), 4);
    append(header, name.size(), 4);
    directory.append("PK\x01\x02").append(2, '\0').append(header).append(10, '\0');
    append(directory, file.size(), 4);
    directory += name;
    file.append("PK\x03\x04").append(header).append(name).append(content);
  }
  std::string end = std::string("PK\x05\x06").append(4, '\0');
  for (int twice = 0; twice < 2; ++twice) append(end, members.size(), 2);
  append(end, directory.size(), 4);
  append(end, file.size(), 6);
  return file + directory + end;
}

/// JSON is both the program and the table of its weights, which all lie in one file.
Bytes archive_of(std::string_view json) {
  static const std::string kStorage(4096, 1);
  return Bytes::of(zipped({{"m/archive_format", "pt2"},
                           {"m/models/model.json", json},
                           {"m/data/weights/model_weights_config.json", json},
                           {"m/data/weights/all", kStorage}}));
}

}  // namespace

void fuzz(const Bytes& file) {
  const std::unique_ptr<const Source> source = pt2::open(file.view.starts_with('{') ? archive_of(file.view) : file);
  const Imported imported = source->import({hints_of(source->inputs().symbols)});
  must_hold([&] { verify(imported.module); });
}

}  // namespace fusee::test
