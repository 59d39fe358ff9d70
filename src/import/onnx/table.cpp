#include "import/onnx/table.h"

#include <unordered_map>

#include "ops/quantization.h"

namespace fusee::onnx {

const Entry* find_entry(std::string_view op) {
  static const auto kTable = [] {
    std::unordered_map<std::string_view, Entry> table;
    for (const auto family : {pointwise_entries,
                              view_entries,
                              indexing_entries,
                              selection_entries,
                              reduction_entries,
                              product_entries,
                              window_entries,
                              norm_entries,
                              sampling_entries,
                              quantization_entries,
                              block_quantization_entries,
                              recurrent_entries,
                              control_entries,
                              transformer_entries,
                              signal_entries,
                              resize_entries,
                              random_entries,
                              text_entries,
                              microsoft_entries,
                              microsoft_attention_entries,
                              microsoft_quantized_entries}) {
      for (const Entry& entry : family()) invariant(table.emplace(entry.op, entry).second, entry.op);
    }
    return table;
  }();
  const auto found = kTable.find(op);
  return found == kTable.end() ? nullptr : &found->second;
}

Results run_as(std::string_view op, Call& c, std::vector<Item> inputs) {
  std::swap(c.items(), inputs);
  Results results = find_entry(op)->run(c);
  c.items() = std::move(inputs);
  return results;
}

Results run_entry(const Entry& entry, Call& call) {
  std::vector<Value> values;
  std::optional<DType> narrow;
  for (const Item& item : call.items()) {
    if (!item.value) continue;
    if (!narrow && is_float(item.value.dtype())) narrow = item.value.dtype();
    values.push_back((entry.traits & kWide) != 0 ? ops::widen(item.value) : item.value);
  }
  if ((entry.traits & kAligned) != 0) call.align(values);
  auto next = values.begin();
  for (Item& item : call.items()) {
    if (item.value) item.value = *next++;
  }

  Results results = entry.run(call);
  // ONNX Runtime adds attributes to its ops without a new opset, so an unknown attribute may change the meaning.
  if (const std::string_view name = call.unread_attribute(); entry.op.starts_with("com.microsoft") && !name.empty()) {
    fail<Unsupported>("Fusee does not support its attribute {}", name);
  }
  for (Item& result : results) {
    if ((entry.traits & kWide) != 0 && narrow && is_half(*narrow) && result.value &&
        result.value.dtype() == DType::kF32) {
      // ONNX Runtime skips these roundings between ops on a CPU, so passes may too.
      result.value = ops::round_if_stored(result.value, *narrow);
    }
  }
  return results;
}

}  // namespace fusee::onnx
