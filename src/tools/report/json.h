// The JSON form of a listing.
#pragma once

#include <nlohmann/json.hpp>
#include <string>

namespace fusee::report {

using Json = nlohmann::ordered_json;

/// Names from a model file need not be UTF-8.
inline std::string dump(const Json& json) { return json.dump(2, ' ', false, Json::error_handler_t::replace) + "\n"; }

}  // namespace fusee::report
