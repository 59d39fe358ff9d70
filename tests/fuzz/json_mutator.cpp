#include <nlohmann/json.hpp>

#include "fuzz/mutator.h"
#include "import/aten/importer.h"

namespace fusee::test {
namespace {

using Json = nlohmann::json;

/// With the key that each lies under, or that its array does.
void collect(Json& json, std::string_view key, std::vector<std::pair<std::string_view, Json*>>& places) {
  if (json.is_number() || json.is_array() || key == "arg" || key == "target" || key == "expr_str" || json.is_boolean())
    places.emplace_back(key, &json);
  if (!json.is_structured()) return;
  for (auto child = json.begin(); child != json.end(); ++child)
    collect(*child, json.is_object() ? child.key() : key, places);
}

}  // namespace

std::string mutated(std::string file, Dice& dice) {
  static const std::vector<std::string> kOps = aten::supported_ops();
  Json root = Json::parse(file, nullptr, false);
  std::vector<std::pair<std::string_view, Json*>> places;
  collect(root, "", places);
  if (places.empty()) return file;
  const auto [key, place] = places[dice() % places.size()];
  if (key == "target") {
    *place = kOps[dice() % kOps.size()];
  } else if (place->is_number()) {
    *place = awkward_integer(dice);
  } else if (place->is_boolean()) {
    *place = !place->get<bool>();
  } else if (place->is_array() && !place->empty() && dice() % 4 != 0) {
    const size_t at = dice() % place->size();
    dice() % 2 == 0 ? place->erase(at) : place->push_back(Json(place->at(at)));
  } else {
    std::erase_if(places, [wanted = key](const auto& other) { return other.first != wanted; });
    *place = Json(*places[dice() % places.size()].second);
  }
  return root.dump(-1, ' ', false, Json::error_handler_t::replace);
}

}  // namespace fusee::test
