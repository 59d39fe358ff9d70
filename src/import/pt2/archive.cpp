#include "import/pt2/archive.h"

#include <minizip/unzip.h>
#include <zlib.h>

#include <algorithm>

#include "support/error.h"

namespace fusee::pt2 {
namespace {

/// Lets minizip read from memory.
struct Cursor {
  std::string_view bytes;
  uint64_t position = 0;

  static Cursor& of(void* stream) { return *static_cast<Cursor*>(stream); }

  zlib_filefunc64_def functions() {
    return {.zopen64_file = [](void* self, const void*, int) { return self; },
            .zread_file = [](void*, void* stream, void* buffer, uLong size) -> uLong {
              Cursor& self = of(stream);
              if (self.position > self.bytes.size()) return 0;
              const size_t count = self.bytes.copy(static_cast<char*>(buffer), size, self.position);
              self.position += count;
              return count;
            },
            .ztell64_file = [](void*, void* stream) -> ZPOS64_T { return of(stream).position; },
            .zseek64_file = [](void*, void* stream, ZPOS64_T offset, int origin) -> long {
              Cursor& self = of(stream);
              if (origin == ZLIB_FILEFUNC_SEEK_SET) self.position = 0;
              if (origin == ZLIB_FILEFUNC_SEEK_END) self.position = self.bytes.size();
              self.position += offset;
              return self.position > self.bytes.size() ? -1 : 0;
            },
            .zclose_file = [](void*, void*) { return 0; },
            .zerror_file = [](void*, void*) { return 0; },
            .opaque = this};
  }
};

/// It grows with what the stream holds, whatever size the directory claims. Empty for a broken stream.
std::string inflated(std::string_view stored, uint64_t size) {
  constexpr size_t kPiece = 1 << 20;
  z_stream stream{};
  invariant(inflateInit2(&stream, -MAX_WBITS) == Z_OK);
  const std::unique_ptr<z_stream, decltype(&inflateEnd)> closer(&stream, inflateEnd);
  std::string bytes;
  int status = Z_OK;
  while (status == Z_OK && stream.total_out <= size) {
    const std::string_view piece = stored.substr(stream.total_in, kPiece);
    bytes.resize(stream.total_out + kPiece);
    stream.next_in = reinterpret_cast<Bytef*>(const_cast<char*>(piece.data()));
    stream.avail_in = piece.size();
    stream.next_out = reinterpret_cast<Bytef*>(bytes.data() + stream.total_out);
    stream.avail_out = kPiece;
    status = inflate(&stream, Z_NO_FLUSH);
  }
  bytes.resize(status == Z_STREAM_END ? stream.total_out : 0);
  return bytes;
}

}  // namespace

Archive::Archive(Bytes file) : file_(std::move(file)) {
  Cursor cursor{file_.view};
  zlib_filefunc64_def functions = cursor.functions();
  const std::unique_ptr<void, decltype(&unzClose)> zip(unzOpen2_64("", &functions), unzClose);
  require(zip != nullptr, "it is cut short or corrupt: it does not end as a zip archive does");
  for (int status = unzGoToFirstFile(zip.get()); status != UNZ_END_OF_LIST_OF_FILE;
       status = unzGoToNextFile(zip.get())) {
    unz_file_info64 info{};
    std::string name(1024, '\0');
    require(status == UNZ_OK &&
                unzGetCurrentFileInfo64(zip.get(), &info, name.data(), name.size(), nullptr, 0, nullptr, 0) == UNZ_OK &&
                unzOpenCurrentFile2(zip.get(), nullptr, nullptr, 1) == UNZ_OK,
            "it is corrupt: the directory of the zip archive is damaged");
    const uint64_t start = unzGetCurrentFileZStreamPos64(zip.get());
    unzCloseCurrentFile(zip.get());
    name.resize(std::min<size_t>(name.size(), info.size_filename));
    require(start <= file_.view.size() && info.compressed_size <= file_.view.size() - start,
            "it is cut short or corrupt: {} lies outside it", name);
    members_[name.substr(name.find('/') + 1)] = {file_.view.substr(start, info.compressed_size), info.uncompressed_size,
                                                 static_cast<uint32_t>(info.crc), info.compression_method != 0};
  }
}

std::vector<std::string> Archive::names() const {
  std::vector<std::string> names;
  for (const auto& [name, member] : members_) names.push_back(name);
  return names;
}

Bytes Archive::read(const std::string& name) const {
  const auto found = members_.find(name);
  require(found != members_.end(), "the archive lacks {}", name);
  const Member& member = found->second;
  Bytes bytes = member.deflated ? Bytes::of(inflated(member.stored, member.size)) : file_.part(member.stored);
  // PyTorch can be told to compute no checksums, and then writes zeros.
  const auto* data = reinterpret_cast<const Bytef*>(bytes.view.data());
  require(
      bytes.view.size() == member.size && (member.checksum == 0 || crc32_z(0, data, member.size) == member.checksum),
      "it is corrupt: {} does not match its checksum", name);
  return bytes;
}

}  // namespace fusee::pt2
