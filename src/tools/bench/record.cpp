#include "tools/bench/record.h"

#include <algorithm>
#include <cmath>
#include <future>
#include <nlohmann/json.hpp>
#include <utility>

#include "runtime/executor.h"
#include "support/error.h"
#include "support/utf8.h"

namespace fusee::bench {
namespace {

using Json = nlohmann::json;

/// Fills a Record from the parser's SAX events, which is several times as fast as building a JSON tree.
class FieldReader final : public nlohmann::json_sax<Json> {
 public:
  /// A failed experiment may have null for a whole list of times.
  bool null() override {
    require(!in_list_ || !samples(), "a time in metrics.{} is null", field_);
    return true;
  }
  bool boolean(bool /*value*/) override { return refuse_as_time(); }
  bool binary(binary_t& /*value*/) override { return true; }
  bool number_integer(int64_t value) override { return number(static_cast<double>(value)); }
  bool number_unsigned(uint64_t value) override { return number(static_cast<double>(value)); }
  bool number_float(double value, const std::string& /*text*/) override { return number(value); }

  bool string(std::string& value) override {
    if (std::string* field = text_field()) *field = std::move(value);
    return refuse_as_time();
  }

  bool key(std::string& name) override {
    if (depth_ == 1) {
      section_ = name;
      field_.clear();
    } else if (depth_ == 2) {
      field_ = name;
    }
    has_metrics_ = has_metrics_ || section_ == "metrics";
    failed_ = failed_ || (depth_ == 2 && section_ == "metrics" && field_ == "error");
    return true;
  }

  bool start_object(size_t /*size*/) override { return refuse_as_time() && ++depth_ > 0; }
  bool end_object() override { return depth_-- > 0; }
  bool start_array(size_t /*size*/) override { return !std::exchange(in_list_, true) || refuse_as_time(); }
  bool end_array() override {
    in_list_ = false;
    return true;
  }

  bool parse_error(size_t position, const std::string& /*token*/, const Json::exception& /*error*/) override {
    fail("it is not JSON, from column {}", position);
  }

  Record finish() && {
    require(!record_.key.model.empty(), "it lacks model.model_name");
    require(!record_.key.test.empty(), "it lacks experiment.test");
    require(has_metrics_, "it lacks metrics");
    require(has_timestamp_, "it lacks a timestamp");
    record_.from_xla = !xla_.empty();
    std::string& backend = record_.key.backend;
    if (record_.from_xla && backend != "inductor") {
      backend = backend.empty() ? "openxla+lazytensor" : backend.starts_with("openxla") ? backend + "+dynamo" : backend;
    }
    if (backend.empty()) backend = "eager";
    record_.wrong = verification_ == "FAIL";
    if (failed_) record_.total_time.clear();
    if (record_.per_iter_time.size() != record_.total_time.size()) {
      record_.per_iter_time = record_.total_time;
      for (double& time : record_.per_iter_time) time /= iterations_;
    }
    return std::move(record_);
  }

 private:
  /// Throws if the current value, which is not a number, is in a list of times. Skipping it would shift the samples
  /// that a report uses.
  bool refuse_as_time() {
    require(!samples(), "a time is no number");
    return true;
  }

  std::vector<double>* samples() {
    if (section_ != "metrics" || depth_ != 2) return nullptr;
    return field_ == "total_time" ? &record_.total_time : field_ == "per_iter_time" ? &record_.per_iter_time : nullptr;
  }

  std::string* text_field() {
    Key& key = record_.key;
    if (depth_ == 1) return section_ == "verification_code" ? &verification_ : nullptr;
    if (depth_ != 2) return nullptr;
    if (section_ == "model") return field_ == "model_name" ? &key.model : field_ == "suite_name" ? &key.suite : nullptr;
    if (section_ == "partition") return field_ == "matrix" ? &record_.matrix : nullptr;
    if (section_ != "experiment") return nullptr;
    const std::pair<std::string_view, std::string*> fields[] = {{"accelerator", &key.accelerator},
                                                                {"accelerator_model", &record_.accelerator_model},
                                                                {"xla", &xla_},
                                                                {"dynamo", &key.backend},
                                                                {"test", &key.test},
                                                                {"batch_size", &key.batch_size},
                                                                {"shape", &key.shape},
                                                                {"threads", &key.threads},
                                                                {"prompt_tokens", &key.prompt_tokens},
                                                                {"reply_tokens", &key.reply_tokens}};
    for (const auto& [name, field] : fields) {
      if (field_ == name) return field;
    }
    return nullptr;
  }

  bool number(double value) {
    constexpr double kYear10000 = 253'402'300'800;
    if (std::vector<double>* times = samples()) {
      require(value > 0 && std::isfinite(value), "a time is {}", value);
      times->push_back(value);
    } else if (std::string* field = text_field()) {
      *field = fmt::format("{}", value);
    } else if (depth_ == 1 && section_ == "timestamp") {
      require(value >= 0 && value < kYear10000, "its timestamp is {}", value);
      record_.timestamp = value;
      has_timestamp_ = true;
    } else if (depth_ == 1 && section_ == "iterations_per_run") {
      iterations_ = std::max(value, 1.0);
    } else if (depth_ == 1 && section_ == "version") {
      require(value <= kResultsVersion, "it has version {} of the format, and this Fusee reads version {}", value,
              kResultsVersion);
    } else if (section_ == "partition" && field_ == "id") {
      record_.partition = static_cast<int>(std::clamp(value, 0.0, 1e9));
    }
    return true;
  }

  Record record_;
  std::string section_;
  std::string field_;
  std::string xla_;
  std::string verification_;
  double iterations_ = 1;
  int depth_ = 0;
  bool in_list_ = false;
  bool has_metrics_ = false;
  bool has_timestamp_ = false;
  bool failed_ = false;
};

}  // namespace

std::string describe(const Key& key) {
  const auto part = [](std::string_view label, const std::string& value) {
    return value.empty() ? "" : fmt::format(", {}{}", label, value);
  };
  std::string test = key.test;
  if (key.test == "prompt") test = fmt::format("prompt of {}", key.prompt_tokens);
  if (key.test == "reply") test = fmt::format("reply of {} after {}", key.reply_tokens, key.prompt_tokens);
  return fmt::format("{}, {}, {}{}{}{}{}", key.model, key.backend, test,
                     part("", key.accelerator == "cpu" ? "" : key.accelerator), part("batch ", key.batch_size),
                     part("", key.shape), part("threads ", key.threads));
}

Record parse_record(std::string_view line) {
  FieldReader reader;
  Json::sax_parse(line, &reader);
  return std::move(reader).finish();
}

Results parse_results(std::string_view text, const std::string& path) {
  require(!text.starts_with("\xff\xfe") && !text.starts_with("\xfe\xff"), "{} is in UTF-16; save it as UTF-8", path);
  Results results;
  std::vector<size_t> numbers;
  for (size_t number = 1; !text.empty(); ++number) {
    const size_t end = std::min(text.find('\n'), text.substr(0, text.find('\n')).find('\r'));
    std::string_view line = text.substr(0, end);
    text.remove_prefix(end == std::string_view::npos ? text.size()
                                                     : end + (text.substr(end).starts_with("\r\n") ? 2 : 1));
    // Concatenated files can have a byte-order mark at the start of each part.
    line = without_byte_order_mark(line);
    if (line.find_first_not_of(" \t") == std::string_view::npos) continue;
    if (end == std::string_view::npos && line.starts_with('{') && !Json::accept(line)) {
      results.torn_line = number;
    } else {
      results.lines.push_back(line);
      numbers.push_back(number);
    }
  }

  const size_t count = results.lines.size();
  results.records.resize(count);
  const auto parse = [&](size_t first, size_t end) {
    for (size_t i = first; i < end; ++i) {
      try {
        results.records[i] = parse_record(results.lines[i]);
      } catch (const Error& error) {
        fail("{}:{}: line {} is no record: {}", path, numbers[i], numbers[i], error.what());
      }
    }
  };
  constexpr size_t kLeastShare = 2000;
  const size_t threads =
      count < 2 * kLeastShare ? 1 : std::min<size_t>(count / kLeastShare, std::min(available_cpus(), 8));
  std::vector<std::future<void>> others;
  for (size_t i = 1; i < threads; ++i)
    others.push_back(std::async(std::launch::async, parse, count * i / threads, count * (i + 1) / threads));
  parse(0, count / threads);
  for (std::future<void>& other : others) other.get();
  return results;
}

}  // namespace fusee::bench
