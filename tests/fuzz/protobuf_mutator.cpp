#include <map>
#include <protozero/pbf_reader.hpp>
#include <protozero/pbf_writer.hpp>
#include <vector>

#include "fuzz/mutator.h"

namespace fusee::test {
namespace {

using Wire = protozero::pbf_wire_type;

/// Each with its tag. There are none if the bytes are no message.
std::vector<std::string> fields_of(const std::string& message) {
  std::vector<std::string> fields;
  try {
    for (protozero::pbf_reader reader(message); reader;) {
      const char* start = reader.data().data();
      reader.next();
      reader.skip();
      fields.emplace_back(start, reader.data().data());
    }
  } catch (const protozero::exception&) {
    return {};
  }
  return fields;
}

/// `path` holds the field numbers that lead to these bytes.
std::string mutated_at(std::string bytes, const std::vector<uint32_t>& path, Dice& dice) {
  constexpr size_t kRemembered = 256;
  constexpr size_t kDeepest = 12;
  std::vector<std::string> fields = fields_of(bytes);
  if (fields.empty() || path.size() > kDeepest) {
    const int64_t number = awkward_integer(dice);
    if (bytes.size() >= sizeof number)
      bytes.replace(dice() % (bytes.size() / sizeof number) * sizeof number, sizeof number,
                    reinterpret_cast<const char*>(&number), sizeof number);
    return bytes;
  }
  // By their lengths, so that a graph is chosen more often than a version.
  auto field = fields.begin();
  for (size_t at = dice() % bytes.size(); at >= field->size(); ++field) at -= field->size();
  if (dice() % 2 == 0 && !path.empty()) field = fields.begin() + dice() % fields.size();
  const std::string old = *field;
  protozero::pbf_reader reader(old);
  reader.next();
  std::vector<uint32_t> inner = path;
  inner.push_back(reader.tag());

  // The same field of other files gives another op, attribute, name or type.
  static std::map<std::vector<uint32_t>, std::vector<std::string>> seen;
  std::vector<std::string>& others = seen[inner];
  (others.size() < kRemembered ? others.emplace_back() : others[dice() % kRemembered]) = old;
  const std::string& other = others[dice() % others.size()];

  const bool is_message = reader.wire_type() == Wire::length_delimited;
  const std::string content = is_message ? reader.get_bytes() : "";
  field->clear();
  switch (dice() % (fields_of(content).empty() ? 5 : 16)) {
    case 0: break;
    case 1: *field = old + other; break;
    case 2: *field = other; break;
    default:
      if (is_message) {
        protozero::pbf_writer(*field).add_bytes(inner.back(), mutated_at(content, inner, dice));
      } else {
        protozero::pbf_writer(*field).add_int64(inner.back(), awkward_integer(dice));
      }
  }
  bytes.clear();
  for (const std::string& each : fields) bytes += each;
  return bytes;
}

}  // namespace

/// Drops, adds or changes one field at any depth, and keeps the lengths around it right.
std::string mutated(std::string file, Dice& dice) { return mutated_at(std::move(file), {}, dice); }

}  // namespace fusee::test
