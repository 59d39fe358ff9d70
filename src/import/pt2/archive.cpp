#include "import/pt2/archive.h"

#include <zip.h>
#include <zlib.h>

#include <array>

#include "support/error.h"

namespace fusee::pt2 {

/// A libzip source that reads from memory, and records the offset of the last read.
struct Archive::Cursor {
  std::string_view bytes;
  uint64_t position = 0;
  uint64_t last_read = 0;
  zip_error_t error{};

  static zip_int64_t serve(void* cursor, void* data, zip_uint64_t size, zip_source_cmd_t command) {
    Cursor& self = *static_cast<Cursor*>(cursor);
    switch (command) {
      case ZIP_SOURCE_SUPPORTS: return ZIP_SOURCE_SUPPORTS_SEEKABLE;
      case ZIP_SOURCE_ERROR: return zip_error_to_data(&self.error, data, size);
      case ZIP_SOURCE_TELL: return static_cast<zip_int64_t>(self.position);
      case ZIP_SOURCE_SEEK: return self.seek(data, size);
      case ZIP_SOURCE_READ:
        self.last_read = self.position;
        self.position += self.bytes.copy(static_cast<char*>(data), size, self.position);
        return static_cast<zip_int64_t>(self.position - self.last_read);
      case ZIP_SOURCE_STAT:
        static_cast<zip_stat_t*>(data)->size = self.bytes.size();
        static_cast<zip_stat_t*>(data)->valid |= ZIP_STAT_SIZE;
        return sizeof(zip_stat_t);
      default: return 0;
    }
  }

  zip_int64_t seek(void* request, zip_uint64_t size) {
    const zip_int64_t target = zip_source_seek_compute_offset(position, bytes.size(), request, size, &error);
    if (target < 0) return -1;
    position = target;
    return 0;
  }
};

namespace {

using Member = std::unique_ptr<zip_file_t, decltype(&zip_fclose)>;

/// Decompresses a member. Memory grows with the actual data, so a false `size` in the directory allocates nothing.
std::string inflated(zip_file_t* member, uint64_t size) {
  std::string bytes;
  std::array<char, 1 << 16> piece{};
  while (bytes.size() <= size) {
    const zip_int64_t count = zip_fread(member, piece.data(), piece.size());
    if (count <= 0) break;
    bytes.append(piece.data(), count);
  }
  return bytes;
}

}  // namespace

Archive::Archive(Bytes file)
    : file_(std::move(file)), cursor_(std::make_unique<Cursor>(Cursor{file_.view})), zip_(nullptr, zip_discard) {
  zip_source_t* const source = zip_source_function_create(Cursor::serve, cursor_.get(), nullptr);
  if (source) zip_.reset(zip_open_from_source(source, ZIP_RDONLY, nullptr));
  if (!zip_) zip_source_free(source);
  require(zip_ != nullptr, "it is cut short or corrupt: it does not end with the directory of a zip archive");
  for (zip_int64_t index = 0; index < zip_get_num_entries(zip_.get(), 0); ++index) {
    const char* const path = zip_get_name(zip_.get(), index, ZIP_FL_ENC_RAW);
    const std::string_view name = path ? path : "";
    indices_[std::string(name.substr(name.find('/') + 1))] = index;
  }
}

Archive::~Archive() = default;

std::vector<std::string> Archive::names() const {
  std::vector<std::string> names;
  for (const auto& [name, index] : indices_) names.push_back(name);
  return names;
}

Bytes Archive::read(const std::string& name) const {
  const auto found = indices_.find(name);
  require(found != indices_.end(), "the archive lacks {}", name);
  zip_stat_t info{};
  const Member member(zip_fopen_index(zip_.get(), found->second, 0), zip_fclose);
  require(member && zip_stat_index(zip_.get(), found->second, 0, &info) == 0, "it is corrupt: {} cannot be opened: {}",
          name, zip_strerror(zip_.get()));
  Bytes bytes;
  if (info.comp_method != ZIP_CM_STORE) {
    bytes = Bytes::of(inflated(member.get(), info.size));
  } else if (char first = 0; zip_fread(member.get(), &first, 1) == 1) {
    // libzip has no call for a member's offset in the file, so this finds it by reading one byte.
    bytes = file_.part(file_.view.substr(cursor_->last_read, info.size));
  }
  // PyTorch can be told to compute no checksums, and then writes zeros.
  const auto* data = reinterpret_cast<const Bytef*>(bytes.view.data());
  require(bytes.view.size() == info.size && (info.crc == 0 || crc32_z(0, data, info.size) == info.crc),
          "it is corrupt: {} does not match its checksum", name);
  return bytes;
}

}  // namespace fusee::pt2
