#pragma once

#include <map>
#include <string>
#include <vector>

#include "support/bytes.h"

namespace fusee::pt2 {

/// The zip file that torch.export.save writes. All its members lie in one folder, which the names here leave out.
class Archive {
 public:
  /// Throws an Error for a file that is damaged.
  explicit Archive(Bytes file);

  bool has(const std::string& name) const { return members_.contains(name); }
  std::vector<std::string> names() const;
  /// A member that is not compressed stays in the file. Throws an Error if it is missing, or fails its checksum.
  Bytes read(const std::string& name) const;

 private:
  struct Member {
    std::string_view stored;
    uint64_t size = 0;
    uint32_t checksum = 0;
    bool deflated = false;
  };

  Bytes file_;
  std::map<std::string, Member> members_;
};

}  // namespace fusee::pt2
