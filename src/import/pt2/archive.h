// Reads the members of a .pt2 file, which is a zip archive.
#pragma once

#include <map>
#include <memory>
#include <string>
#include <vector>

#include "support/bytes.h"

struct zip;

namespace fusee::pt2 {

/// The zip file that torch.export.save writes. All its members lie in one folder, which the names here leave out.
class Archive {
 public:
  /// Throws an Error for a file that is damaged.
  explicit Archive(Bytes file);
  ~Archive();
  Archive(const Archive&) = delete;
  Archive& operator=(const Archive&) = delete;

  bool has(const std::string& name) const { return indices_.contains(name); }
  std::vector<std::string> names() const;
  /// A member's bytes, which alias the file unless it is compressed. Throws an Error if the member is missing, or fails
  /// its checksum.
  Bytes read(const std::string& name) const;

 private:
  struct Cursor;

  Bytes file_;
  std::unique_ptr<Cursor> cursor_;
  std::unique_ptr<zip, void (*)(zip*)> zip_;
  std::map<std::string, uint64_t> indices_;
};

}  // namespace fusee::pt2
