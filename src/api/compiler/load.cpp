#include "api/compiler/load.h"

#include <fmt/ranges.h>

#include <list>
#include <mutex>
#include <numeric>
#include <unordered_map>

#include "api/compiler/cross_check.h"
#include "api/compiler/in_place.h"
#include "api/compiler/originals.h"
#include "import/onnx/proto.h"
#include "import/onnx/source.h"
#include "import/pt2/source.h"
#include "runtime/perf_map.h"
#include "support/call_log.h"
#include "support/files.h"
#include "support/float_mode.h"
#include "support/fork.h"
#include "support/trace_file.h"

namespace fusee::api {
namespace {

/// A model file, parsed.
struct OpenFile {
  Bytes bytes;
  std::unique_ptr<const Source> source;
};

/// Enough of a file to tell later whether it has been changed or deleted.
struct FileStamp {
  static FileStamp of(const std::filesystem::path& path) {
    std::error_code ignored;
    return {std::filesystem::absolute(path, ignored), std::filesystem::last_write_time(path, ignored),
            std::filesystem::file_size(path, ignored)};
  }

  bool is_current() const { return *this == of(path); }
  bool operator==(const FileStamp&) const = default;

  std::filesystem::path path;  ///< Absolute, since the process may change its working folder.
  std::filesystem::file_time_type time;
  uintmax_t size;
};

/// The accounts of a model's later compiles, one for each cause.
class RecompileAccounts {
 public:
  std::shared_ptr<calls::Account> of(calls::Cause cause) {
    constexpr size_t kMostCauses = 32;
    if (by_text_.size() >= kMostCauses && !by_text_.contains(cause.text))
      cause = {calls::kCompilingAgain, "more causes than a model keeps apart",
               "Give its inputs fewer distinct shapes and values."};
    std::shared_ptr<calls::Account>& account = by_text_[cause.text];
    if (!account) account = std::make_shared<calls::Account>(std::move(cause), true);
    return account;
  }

 private:
  std::map<std::string, std::shared_ptr<calls::Account>> by_text_;
};

/// What a model has in common with those that are adapted from it.
struct Family {
  std::string name;  ///< For messages: the path as the caller gave it, or kModelInMemory.
  Options options;
  Host host;
  std::optional<std::string_view> in_memory;  ///< The caller's bytes, in place of a file.
  std::vector<FileStamp> files;  ///< The model's own file, and then its external data. Empty for a model in memory.
  std::mutex mutex;              ///< For the variants of all, since they may share their original weights.
  bool has_warned = false;
  RecompileAccounts recompiles;

  OpenFile open(const Bytes& file, const std::string& path) const {
    const FloatModeScope default_mode;
    std::unique_ptr<const Source> source = in_memory ? naming_file(name, [&] { return onnx::open(file, {}); })
                                                     : open_source(file, path, file_access(options));
    return {file, naming_file(name, [&] { return with_fixed_shapes(std::move(source), options.shape); })};
  }

  /// Opens a copy of the caller's bytes, which the model may free as it packs the weights.
  OpenFile open_in_memory() const { return open(Bytes::of(std::string(in_memory.value())), {}); }

  /// For a model that has freed its original weights. `need` says why it wants them after all.
  OpenFile reopen(std::string_view need) const {
    if (in_memory) return open_in_memory();
    for (const FileStamp& file : files) {
      require(file.is_current(),
              "{}. That needs another graph, for which the model must be read again, but {} has been changed or "
              "deleted since it was loaded",
              need, file.path.string());
    }
    return open(read_model(files.front().path, file_access(options)), files.front().path);
  }
};

/// A model that is compiled from its source file, with one variant for each graph that its calls need.
class SourceModel final : public Model {
 public:
  SourceModel(OpenFile file, std::shared_ptr<Family> family, const CompileSettings& settings, bool shares_weights)
      : Model(interface_of(*file.source), {family->host.executor, settings.threads}, family->options.seed),
        file_(std::move(file.bytes)),
        source_(std::move(file.source)),
        shares_weights_(shares_weights || !interface().optional_inputs.empty()),
        settings_(settings),
        family_(std::move(family)) {}

  /// Compiles now if the graph does not depend on a call.
  void compile_if_fixed() const {
    const auto is_fixed = [](const Port& port) { return std::ranges::all_of(port.type.shape, &Dim::is_constant); };
    if (!std::ranges::all_of(interface().inputs, is_fixed) || !interface().unranked.empty()) return;
    try {
      const Variant& variant = variants_.emplace_back(compile({hints_of(interface().symbols)}));
      release_originals();
      if (host_.on_compile) host_.on_compile(variant.function->compilation(), variant.timeline);
    } catch (const NeedsValues&) {  // NOLINT(bugprone-empty-catch): a call will bring them.
    }
  }

  Outline outline(std::vector<int64_t> sizes, const std::set<int>& open,
                  std::span<const void* const> inputs) const override {
    const ForkDelay delay;
    const std::unique_lock lock(mutex_);
    if (!source_) return outline_of(*variants_.front().runnable, interface(), std::move(sizes), open);
    if (probe_ && probe_->asked == open) {
      for (const int symbol : open) sizes[symbol] = probe_->outline.sizes[symbol];
      Outline known = probe_->outline;
      std::ranges::copy(sizes, known.sizes.begin());
      if (all_hold(known.guards, sizes)) return known;
    }
    Example example{std::move(sizes), {inputs.begin(), inputs.end()}, open};
    try {
      return probe(example, 1);
    } catch (const Error&) {
      return probe(example, 0);
    }
  }

 protected:
  std::shared_ptr<const Runnable> select(std::span<const int64_t> sizes,
                                         std::span<const void* const> inputs) const override {
    const ForkDelay delay;
    std::unique_lock lock(mutex_);
    const auto found =
        std::ranges::find_if(variants_, [&](const Variant& variant) { return serves(variant, sizes, inputs); });
    const bool known = found != variants_.end();
    std::string warning;
    if (known) {
      variants_.splice(variants_.begin(), variants_, found);
    } else {
      if (!source_) check_sizes(variants_.front().guards, interface().symbols, sizes);
      const bool is_first = variants_.empty();
      std::shared_ptr<calls::Account> account = calls::account_for(calls::Work::kCompiling);
      if (!is_first) {
        calls::Cause cause = why_not_served(variants_.front(), sizes, inputs);
        if (!family_->has_warned) warning = cause.text;
        account = family_->recompiles.of(std::move(cause));
      }
      const calls::Charge charge(account);
      variants_.push_front(compile({{sizes.begin(), sizes.end()}, {inputs.begin(), inputs.end()}}));
      family_->has_warned = family_->has_warned || !is_first;
      if (variants_.size() > kMostVariants) variants_.pop_back();
      release_originals();
    }
    Variant& variant = variants_.front();
    const std::vector<int64_t> all_sizes = program_sizes(sizes, *variant.runnable);
    if (auto latest = variant.function->executable_for(all_sizes); latest != variant.runnable->executable) {
      const Runnable& old = *variant.runnable;
      variant.runnable = std::make_shared<Runnable>(Runnable{std::move(latest), old.feeds, old.prepared, old.appends});
    }
    const bool tunes = variant.function->wants_tuning(all_sizes);
    if (known && !tunes) return variant.runnable;
    // Release the lock, so that other threads do not wait for tuning, and the host's callbacks can call this model.
    const Variant copy = variant;
    lock.unlock();
    if (!warning.empty()) host_.warn(warning);
    if (tunes) tune(copy, inputs);
    if (!known && host_.on_compile) host_.on_compile(copy.function->compilation(), copy.timeline);
    return copy.runnable;
  }

  const Model* adapted_to(const InputShapes& shapes) const override {
    const ForkDelay delay;
    const std::unique_lock lock(mutex_);
    if (!is_adaptable_) return nullptr;
    const std::optional<std::string> untied = untied_name(shapes);
    const std::optional<std::string> misfit = untied ? untied : wrapped_scalar(shapes);
    if (!misfit && interface().unranked.empty() && shapes.size() == interface().inputs.size()) return nullptr;
    std::pair key(!untied, shapes);
    for (auto& entry : key.second) std::ranges::fill(entry.second, -1);
    if (const auto found = adapted_.find(key); found != adapted_.end()) return found->second.get();

    // A model with unranked or optional inputs keeps its source, so only a misfit can find it gone.
    const OpenFile reopened = misfit && !source_ ? family_->reopen(*misfit) : OpenFile();
    OpenFile file{source_ ? file_ : reopened.bytes, (source_ ? source_ : reopened.source)->adapted_to(shapes)};
    if (!file.source) return nullptr;
    shares_weights_ = true;
    return (adapted_[key] = std::make_unique<SourceModel>(std::move(file), family_, settings_, source_ != nullptr))
        .get();
  }

  void check(const BoundCall& call, std::span<const TensorView> outputs) const override {
    if (!verifies_) return;
    const ForkDelay delay;
    Example example{{call.sizes.begin(), call.sizes.begin() + std::ssize(interface().symbols)}, call.inputs};
    const Imported imported = import(example);
    const std::vector<Symbol>& symbols = imported.module.main().symbols;
    example.sizes = with_own_symbols(example.sizes, symbols);
    set_random_symbols(example.sizes, symbols, call.number);
    std::vector<Tensor> results;
    for (const TensorView& output : outputs)
      results.push_back(tensor_at(output.data, {output.dtype, {output.shape.begin(), output.shape.end()}}, {}));
    cross_check(imported, example, results, engine_of(settings_), settings_.dump);
  }

 private:
  struct Variant {
    std::vector<Requirement> guards;
    bool guards_are_limits = true;
    std::vector<std::pair<Inspection, std::string>>
        inspected;  ///< Inputs whose values the import read, and those values.
    std::shared_ptr<trace::Timeline> timeline = std::make_shared<trace::Timeline>();
    std::shared_ptr<CompiledFunction> function;
    std::shared_ptr<const Runnable> runnable;
  };

  /// The last import that was made only for its outline.
  struct Probe {
    std::set<int> asked;
    Outline outline;
  };

  static bool all_hold(const std::vector<Requirement>& guards, std::span<const int64_t> sizes) {
    return std::ranges::all_of(guards, [&](const Requirement& guard) { return guard.slack.evaluate(sizes) >= 0; });
  }

  Imported import(Example example) const {
    example.allows_phases = !settings_.target.is_gpu();
    return source_->import(example);
  }

  /// Describes the first axes that share a symbol but differ in these shapes, if there are any.
  std::optional<std::string> untied_name(const InputShapes& shapes) const {
    std::unordered_map<Dim, std::pair<std::string_view, int64_t>, DimHash> seen;
    for (const Port& port : interface().inputs) {
      const std::vector<int64_t>& given = shapes.at(port.name);
      for (size_t axis = 0; axis < given.size() && given.size() == port.type.shape.size(); ++axis) {
        const Dim& size = port.type.shape[axis];
        if (size.is_constant()) continue;
        const auto [input, first] = seen.try_emplace(size, port.name, given[axis]).first->second;
        if (first == given[axis]) continue;
        return fmt::format("the size {} is {} in the input {}, and {} in {}",
                           to_string(size, names_of(interface().symbols)), first, input, given[axis], port.name);
      }
    }
    return std::nullopt;
  }

  /// Describes the first scalar that has axes in these shapes, if there is one. As in ONNX Runtime, they reach the
  /// results.
  std::optional<std::string> wrapped_scalar(const InputShapes& shapes) const {
    for (const Port& port : interface().inputs) {
      const std::vector<int64_t>& given = shapes.at(port.name);
      if (port.type.rank() == 0 && onnx::is_wrapped_scalar(given))
        return fmt::format("the input {} is a scalar, and is given with the shape [{}]", port.name,
                           fmt::join(given, ", "));
    }
    return std::nullopt;
  }

  /// Imports with `guess` for each open size.
  Outline probe(Example example, int64_t guess) const {
    for (const int symbol : example.open) example.sizes[symbol] = guess;
    Imported imported = import(example);
    const Graph& graph = imported.module.main();
    Outline outline{.guards = std::move(imported.guards),
                    .sizes = hints_of(graph.symbols),
                    .open = example.open,
                    .given_symbols = static_cast<int>(interface().symbols.size())};
    std::erase_if(outline.open, [&](int symbol) { return outline.sizes[symbol] != guess; });
    for (size_t i = 0; i < interface().inputs.size(); ++i)
      outline.inputs.push_back(graph[graph.parameters[i]].type.shape);
    for (const Output& output : graph.outputs) outline.outputs.push_back(graph[output.node].type.shape);
    if (imported.inspected.empty()) probe_ = {std::move(example.open), outline};
    return outline;
  }

  std::string_view bytes_of(size_t input, std::span<const int64_t> sizes, std::span<const void* const> inputs) const {
    return {static_cast<const char*>(inputs[input]),
            static_cast<size_t>(interface().inputs[input].type.bytes().evaluate(sizes))};
  }

  /// The first of the variant's inspected inputs that has other values in this call, or null.
  const Inspection* changed_input(const Variant& variant, std::span<const int64_t> sizes,
                                  std::span<const void* const> inputs) const {
    for (const auto& [inspection, values] : variant.inspected) {
      if (!inputs[inspection.input] || bytes_of(inspection.input, sizes, inputs) != values) return &inspection;
    }
    return nullptr;
  }

  bool serves(const Variant& variant, std::span<const int64_t> sizes, std::span<const void* const> inputs) const {
    return all_hold(variant.guards, sizes) && !changed_input(variant, sizes, inputs);
  }

  calls::Cause why_not_served(const Variant& variant, std::span<const int64_t> sizes,
                              std::span<const void* const> inputs) const {
    const std::string start = family_->name + " is compiled again";
    for (const Requirement& guard : variant.guards) {
      if (guard.slack.evaluate(sizes) >= 0) continue;
      std::set<int> symbols;
      add_symbols(guard.slack, symbols);
      const auto has_one = [&](const Dim& size) {
        return std::ranges::any_of(symbols, [&](int symbol) { return has_symbol(size, symbol); });
      };
      const auto port = std::ranges::find_if(
          interface().inputs, [&](const Port& each) { return std::ranges::any_of(each.type.shape, has_one); });
      return {calls::kCompilingAgain,
              fmt::format("{}, for the shape of the input '{}': {}", start,
                          port == interface().inputs.end() ? "" : port->name, guard.failure),
              fmt::format("Pad that input to a few sizes. A model keeps {} compiled graphs.", kMostVariants)};
    }
    const Inspection& changed = *changed_input(variant, sizes, inputs);
    return {calls::kCompilingAgain,
            fmt::format("{}, and will be for each new value of the input '{}', which is read at import by {}", start,
                        interface().inputs[changed.input].name, changed.cause),
            "Give that input few distinct values, or export the model with it as a constant."};
  }

  /// Adds the spans of `work` to the timeline, and to the trace even if it fails.
  void traced(const std::shared_ptr<trace::Timeline>& timeline, const std::function<void()>& work) const {
    const size_t earlier = timeline->events().size();
    std::exception_ptr failure;
    try {
      const trace::Listening listening({timeline});
      work();
    } catch (...) {
      failure = std::current_exception();
    }
    if (!trace_.empty()) trace::append_to_file(trace_, timeline->events(earlier));
    if (failure) std::rethrow_exception(failure);
  }

  /// Whether the source will never be imported again, provided that `variant` is the model's first.
  bool needs_no_reimport(const Variant& variant) const {
    return variant.guards_are_limits && variant.inspected.empty() && !verifies_ && !shares_weights_;
  }

  std::shared_ptr<const Prepared> prepare(CompiledFunction& function, const Runnable& runnable, Release how) const {
    Originals originals(runnable.executable->program(), runnable.feeds, file_);
    const SegmentHook release = originals.release_while_packing(how);
    const SegmentHook note_and_release = [&](const Segment& segment) {
      has_freed_originals_ = has_freed_originals_ || (how == Release::kDiscard && !segment.spent_inputs.empty());
      release(segment);
    };
    return function.prepare(runnable.bind({}), threads(), release ? note_and_release : SegmentHook());
  }

  /// Releases the original weights after a variant has been added. If a later import may need them, they move to disk.
  void release_originals() const {
    const Variant& variant = variants_.front();
    const bool discards = variants_.size() == 1 && needs_no_reimport(variant);
    traced(variant.timeline, [&] {
      Originals(variant.runnable->executable->program(), variant.runnable->feeds, file_)
          .release(discards ? Release::kDiscard : Release::kMoveToDisk);
    });
    if (!discards) return;
    source_.reset();
    file_ = {};
  }

  Variant compile(const Example& example) const {
    require(!has_freed_originals_, "an earlier call failed while it packed the model's weights; load the model again");
    Variant variant;
    traced(variant.timeline, [&] {
      Imported imported = import(example);
      variant.guards = std::move(imported.guards);
      variant.guards_are_limits = imported.guards_are_limits;
      for (const Inspection& read : imported.inspected)
        variant.inspected.emplace_back(read, bytes_of(read.input, example.sizes, example.inputs));
      std::vector<Feed> feeds;
      for (int input = 0; input < std::ssize(interface().inputs); ++input) feeds.push_back({input});
      for (Bytes& weight : imported.weights) feeds.push_back({.weight = std::move(weight)});

      CompileSettings settings = settings_;
      settings.serves_calls = true;
      // The frozen parameters of a .fir file are given by each call, and may differ.
      if (imported.weights.empty()) settings.freeze = false;
      // Do not tune by default: code that is specialised to one set of input values may never run again.
      if (!imported.inspected.empty() && settings.effort == Effort::kDefault) settings.effort = Effort::kNone;
      // The check of `verify` reads the inputs after the call, and an import reads them as dense arrays.
      std::vector<int> updatable(verifies_ ? 0 : interface().inputs.size());
      std::iota(updatable.begin(), updatable.end(), 0);
      for (const Inspection& read : imported.inspected) {
        if (read.input < updatable.size()) updatable[read.input] = -1;
      }
      InPlace in_place = update_in_place(std::move(imported.module), updatable, variant.guards);
      settings.aliases = std::move(in_place.aliases);
      variant.function = std::make_shared<CompiledFunction>(in_place.module, settings);
      const auto runnable = std::make_shared<Runnable>(
          Runnable{variant.function->first_executable(), std::move(feeds), nullptr, std::move(in_place.appends)});
      runnable->prepared =
          prepare(*variant.function, *runnable,
                  variants_.empty() && needs_no_reimport(variant) ? Release::kDiscard : Release::kMoveToDisk);
      variant.runnable = runnable;
    });
    return variant;
  }

  void tune(const Variant& variant, std::span<const void* const> given) const {
    // An input that a session keeps with room, or that the program takes so, is timed as zeros.
    const Program& program = variant.runnable->executable->program();
    std::vector<const void*> inputs(given.begin(), given.end());
    for (const Append& append : variant.runnable->appends) inputs[append.input] = nullptr;
    int64_t most_bytes = 0;
    for (size_t i = 0; i < inputs.size(); ++i) {
      if (!inputs[i])
        most_bytes = std::max(most_bytes, program.inputs()[i].type.bytes().evaluate(hints_of(program.symbols)));
    }
    const Pages zeros(most_bytes);
    std::ranges::replace(inputs, nullptr, static_cast<const void*>(zeros.data()));
    traced(variant.timeline, [&] {
      host_.measure([&](const tune::Observer& observer) {
        variant.function->tune(variant.runnable->bind(inputs), variant.runnable->prepared.get(), *host_.executor,
                               observer);
      });
    });
  }

  /// Both are dropped once one variant serves every call.
  mutable Bytes file_;
  mutable std::unique_ptr<const Source> source_;
  const bool is_adaptable_ = source_->is_adaptable();
  mutable bool has_freed_originals_ = false;  ///< Freed weights read as zeros, so nothing may be compiled from them.
  mutable bool shares_weights_;               ///< With an adapted model, or one that a call may yet need.
  CompileSettings settings_;
  std::shared_ptr<Family> family_;
  const std::string& trace_ = family_->options.trace;
  const bool verifies_ = family_->options.verify.value_or(false);
  const Host& host_ = family_->host;
  std::mutex& mutex_ = family_->mutex;
  /// By whether names stay tied, and by the names and ranks of the inputs.
  mutable std::map<std::pair<bool, InputShapes>, std::unique_ptr<const Model>> adapted_;
  mutable std::optional<Probe> probe_;
  mutable std::list<Variant> variants_;  ///< Most recently used first.
};

void start_trace(const Family& family) {
  if (family.options.trace.empty()) return;
  if (family.in_memory)
    require_writable(family.options.trace, {});
  else
    require_writable(family.options.trace, std::array{family.name});
  trace::start_file(family.options.trace);
  enable_perf_map();
}

std::unique_ptr<Model> load_source(const std::shared_ptr<Family>& family, OpenFile file) {
  auto model = std::make_unique<SourceModel>(std::move(file), family,
                                             settings_from(family->options, available_cpus(), true), false);
  model->compile_if_fixed();
  return model;
}

}  // namespace

Interface interface_of(const Source& source) {
  const Graph& graph = source.inputs();
  Interface interface{graph.symbols, {}, source.output_names()};
  for (const NodeId id : graph.parameters)
    interface.inputs.push_back({graph[id].as<op::Parameter>()->name, graph[id].type});
  for (const auto& [input, output, initial] : source.buffers()) {
    const bool is_zero = initial.view.find_first_not_of('\0') == std::string_view::npos;
    interface.buffers.push_back({input, output, is_zero ? "" : std::string(initial.view)});
  }
  interface.unranked = source.unranked_inputs();
  for (const auto& [name, type] : source.optional_inputs()) interface.optional_inputs.push_back({name, type});
  return interface;
}

std::unique_ptr<const Source> open_source(const Bytes& file, const std::string& path, FileAccess access) {
  const FloatModeScope default_mode;
  if (is_artefact(file.view))
    return fir_source(naming_file(path, [&] { return read_artefact(file, false).graph; }), path);
  require(!path.ends_with(".fusee"), "{}: it is cut short or corrupt, and does not begin as a .fusee file does", path);
  if (pt2::is_archive(file.view) || path.ends_with(".pt2")) return naming_file(path, [&] { return pt2::open(file); });
  // A model's first field is nearly always ir_version.
  if (!path.ends_with(".onnx") && !file.view.starts_with('\x08') && !onnx::is_ort_format(file.view))
    return fir_source(file.view, path);
  return naming_file(path, [&] { return onnx::open(file, path, access); });
}

std::unique_ptr<Model> load(const std::string& path, const Options& options, Host host) {
  const auto family = std::make_shared<Family>(path, options, std::move(host));
  family->files = {FileStamp::of(path)};
  const Bytes file = read_model(path, file_access(options));
  start_trace(*family);
  if (is_artefact(file.view)) {
    // It compiles nothing, so its trace is empty.
    if (!options.trace.empty()) trace::append_to_file(options.trace, {});
    return load_artefact(file, path, options, *family->host.executor);
  }
  OpenFile opened = family->open(file, path);
  for (const std::filesystem::path& data : opened.source->data_files())
    family->files.push_back(FileStamp::of(std::filesystem::path(path).parent_path() / data));
  return load_source(family, std::move(opened));
}

std::unique_ptr<Model> load_onnx(std::string_view bytes, const Options& options, Host host) {
  const auto family = std::make_shared<Family>(kModelInMemory, options, std::move(host), bytes);
  start_trace(*family);
  return load_source(family, family->open_in_memory());
}

}  // namespace fusee::api
