#include "compiler/compilation.h"

#include <unistd.h>

#include <algorithm>
#include <utility>

#include "codegen/version.h"
#include "compiler/lower.h"
#include "graph/text.h"
#include "graph/verify.h"
#include "support/float_mode.h"
#include "support/fork.h"
#include "support/scope_exit.h"
#include "support/thread_id.h"
#include "support/trace.h"
#include "tune/background.h"

namespace fusee {
namespace {

constexpr std::string_view kPreparePrefix = "prepare_";

tune::Store open_store(const CompileSettings& settings, const tune::Device& device) {
  if (!settings.uses_store()) return {};
  return {tune::cache_folder(settings.cache_dir),
          {device.name(), std::string(to_string(settings.target.isa)), std::max(settings.threads, 1),
           std::string(codegen::version())}};
}

/// Measuring may take a minute, so a waiting fork() may proceed at each call of the observer. The child gets the best
/// program so far, and never touches what was being measured.
tune::Observer letting_forks_pass(tune::Observer observer) {
  return [observer = std::move(observer)](double done, std::string_view subject) {
    const ForkWindow window;
    if (observer) observer(done, subject);
  };
}

bool allows_hints(const Program& program) {
  try {
    check_sizes(program.requirements, program.symbols, hints_of(program.symbols));
    return true;
  } catch (const Error&) {
    return false;
  }
}

}  // namespace

Compilation::Compilation(const Module& module, CompileSettings settings)
    : settings_(std::move(settings)),
      device_(device_for(settings_, module.main().symbols)),
      dump_(settings_.dump),
      code_(generator(), open_disk_cache(settings_)) {
  const ForkDelay delay;
  const FloatModeScope default_mode;
  const trace::Span span("compile");
  trace::Span step("look up the plan");
  cache_ = PlanCache(module, settings_, *device_);
  if (!dump_.enabled() && load_cached(module.main().symbols)) {
    deferred_ = module;
  } else {
    step.close();
    run_stages(module, threads(own_executor()));
    key_ = choices_->key();
    record_ = choices_->graph_record();
    estimated_seconds_ = choices_->estimated_seconds();
  }
  step.next("join the budget");
  if (!settings_.shared_budget) settings_.shared_budget = std::make_shared<tune::SharedBudget>();
  settings_.shared_budget->add(key_, estimated_seconds_);
  pending_ = allows_hints(outline_) && !(settings_.tunes_live() && settings_.effort == Effort::kDefault);
}

Compilation::Compilation(const Compilation& other, std::vector<Symbol> symbols)
    : settings_(other.settings_),
      device_(device_for(settings_, symbols)),
      dump_({}),
      outline_(other.outline_),
      prepare_(other.prepare_),
      code_(generator(), open_disk_cache(settings_)) {
  Graph run = other.choices_->graph();
  run.symbols = outline_.symbols = std::move(symbols);
  choose(run, {});
  record_ = choices_->graph_record();
}

std::shared_ptr<Compilation> Compilation::at_sizes(std::span<const int64_t> sizes) {
  const FloatModeScope default_mode;
  const std::unique_lock lock(measuring_, std::try_to_lock);
  require(lock || !is_locked_by_parent(), "a parent process was measuring");
  if (!lock) throw tune::Cancelled();
  run_deferred_stages({});
  std::vector<Symbol> symbols = choices_->graph().symbols;
  for (size_t i = 0; i < sizes.size(); ++i) {
    if (symbols[i].kind == Symbol::Kind::kGiven) symbols[i].hint = sizes[i];
  }
  return std::shared_ptr<Compilation>(new Compilation(*this, std::move(symbols)));
}

tune::Generator Compilation::generator() const {
  return [this](const Kernel& kernel) {
    tune::allow_cancelling();
    return device_->generate(kernel);
  };
}

bool Compilation::load_cached(const std::vector<Symbol>& symbols) {
  std::optional<CachedPlan> plan = cache_.load();
  if (!plan) return false;
  // Another run may have measured more since, or the results may have been imported or cleared.
  tune::Store store = open_store(settings_, *device_);
  const tune::GraphRecord stored = store.load({&plan->key, 1}).graphs[plan->key];
  if (!store.problem().empty() || stored.seconds_spent != plan->record.seconds_spent ||
      stored.complete != plan->record.complete)
    return false;
  plan->program.aliases = settings_.aliases;
  plan->program.symbols = symbols;  // With their kinds.
  outline_ = {plan->program.isa, plan->program.symbols, plan->program.requirements};
  program_ = std::make_shared<const Program>(std::move(plan->program));
  key_ = plan->key;
  record_ = plan->record;
  estimated_seconds_ = plan->estimated_seconds;
  return true;
}

void Compilation::run_deferred_stages(Threads team) {
  if (!deferred_) return;
  run_stages(*deferred_, team);
  deferred_.reset();
}

void Compilation::run_stages(const Module& module, Threads team) {
  dump_.stage("input.fir", [&] { return to_text(module); });
  Graph graph = flatten(module, settings_.freeze);
  if (!deferred_) {
    trace::Span span("requirements");
    span.describe("{} nodes", graph.size());
    outline_ = {settings_.target.isa, graph.symbols, size_requirements(graph)};
  }
  FrozenSplit split = lower(std::move(graph), *device_, [&](std::string_view pass, const Graph& after) {
    tune::allow_cancelling();
    dump_.stage(std::string(pass) + ".fir", [&] { return to_text(after); });
  });
  dump_.stage("prepare.fir", [&] { return to_text(split.prepare); });
  dump_.stage("run.fir", [&] { return to_text(split.run); });

  prepare_ = schedule(split.prepare, *device_, {.fuse = settings_.fuse});
  for (Kernel& kernel : prepare_.kernels) kernel.runs_once = true;
  choose(split.run, team);
  dump_program("");

  const trace::Span last("free graphs");
  split = {};
}

void Compilation::choose(const Graph& run, Threads team) {
  try {
    trace::Span span("identify the machine");
    tune::Store store = open_store(settings_, *device_);
    span.next("copy the graph");
    Graph copy = run;
    span.close();
    choices_.emplace(std::move(copy), device_, settings_.fuse, settings_.aliases, std::move(store));
    publish(team);
  } catch (const std::exception&) {
    // Stored results must never fail a compile, so try again without them.
    if (!settings_.uses_store()) throw;
    choices_.emplace(run, device_, settings_.fuse, settings_.aliases, tune::Store());
    publish(team);
  }
}

std::vector<Kernel> Compilation::all_kernels(const Schedule& run) const {
  std::vector<Kernel> kernels = run.kernels;
  kernels.insert(kernels.end(), prepare_.kernels.begin(), prepare_.kernels.end());
  return kernels;
}

std::vector<std::string> Compilation::all_names(const Schedule& run) const {
  std::vector<std::string> names;
  for (int i = 0; i < std::ssize(run.kernels); ++i) names.push_back(run.name(i));
  for (int i = 0; i < std::ssize(prepare_.kernels); ++i)
    names.push_back(std::string(kPreparePrefix) + prepare_.name(i));
  return names;
}

Program Compilation::assemble(const Schedule& run, Threads team) {
  trace::Span span("list kernels");
  const std::vector<Kernel> kernels = all_kernels(run);
  const std::vector<std::string> names = all_names(run);
  span.close();
  const std::vector<const tune::Code*> codes = code_.get(kernels, team, names);

  span.next("assemble the program");
  Program program = outline_;
  program.run = run.plan;
  program.aliases = settings_.aliases;
  program.prepare = prepare_.plan;
  for (Step& step : program.prepare.steps) step.kernel += static_cast<int>(run.kernels.size());
  for (size_t i = 0; i < codes.size(); ++i) program.kernels.emplace_back(codes[i]->image).name = names[i];
  return program;
}

void Compilation::publish(Threads team) {
  auto program = std::make_shared<const Program>(assemble(choices_->adopted(), team));
  const trace::Span span("save the program");
  code_.keep_only(all_kernels(choices_->adopted()));
  // Without a store, later compiles must get the cost model's own choices.
  if (cache_.enabled() && (settings_.uses_store() || choices_->revision() == 0)) {
    cache_.save({*program, choices_->key(), choices_->graph_record(), choices_->estimated_seconds()});
  }

  const BriefLock lock(publishing_);
  program_ = std::move(program);
  store_problem_ = choices_->store_problem();
  has_store_problem_ = !store_problem_.empty();
  ++revision_;
}

KernelText Compilation::text_of(const Kernel& kernel, const std::string& name) const {
  tune::CodeListing listing = device_->list_code(kernel, name);
  return {name, to_string(kernel), std::move(listing.llvm_ir), std::move(listing.assembly)};
}

std::vector<KernelText> Compilation::kernel_texts() {
  const ForkDelay delay;
  const FloatModeScope default_mode;
  const std::unique_lock lock = wait_for_measuring();
  run_deferred_stages(threads(own_executor()));
  const std::vector<Kernel> kernels = all_kernels(choices_->adopted());
  std::vector<KernelText> texts;
  for (const std::string& name : all_names(choices_->adopted())) texts.push_back(text_of(kernels[texts.size()], name));
  return texts;
}

void Compilation::dump_program(const std::string& prefix) {
  if (!dump_.enabled()) return;
  if (prefix.empty()) dump_.stage("prepare.plan", [&] { return to_string(prepare_, kPreparePrefix); });
  dump_.stage(prefix + "run.plan", [&] { return to_string(choices_->schedule(), prefix); });
  const std::vector<Kernel> kernels = prefix.empty() ? all_kernels(choices_->schedule()) : choices_->schedule().kernels;
  for (size_t i = 0; i < kernels.size(); ++i) {
    trace::Span span("dump a kernel", trace::Kind::kKernel);
    const KernelText text = text_of(kernels[i], prefix + program()->kernels[i].name);
    const trace::Span writing("dump");
    span.describe("{}", text.name);
    dump_.kernel(text.name + ".txt", text.description);
    dump_.kernel(text.name + ".ll", text.llvm_ir);
    dump_.kernel(text.name + ".s", text.assembly);
  }
}

std::shared_ptr<const Program> Compilation::program() const {
  const BriefLock lock(publishing_);
  return program_;
}

std::string Compilation::store_problem() const {
  if (!has_store_problem_) return {};
  const BriefLock lock(publishing_);
  return store_problem_;
}

double Compilation::budget_seconds() const {
  return settings_.shared_budget->seconds_for(key_, settings_.effort, settings_.tune_seconds);
}

bool Compilation::wants_tuning(std::span<const int64_t> sizes) {
  const auto is_hint = [](int64_t size, const Symbol& symbol) {
    return size == symbol.hint || symbol.kind != Symbol::Kind::kGiven;
  };
  if (!pending_ || !std::ranges::equal(with_own_symbols(sizes, outline_.symbols), outline_.symbols, is_hint))
    return false;
  if (settings_.shared_budget->stopped() || tune::is_settled(record_, budget_seconds())) pending_ = false;
  return pending_;
}

void Compilation::tune(std::span<const void* const> inputs, Executor& executor, const tune::Observer& observer) {
  const ForkDelay delay;
  std::unique_lock lock(measuring_, std::try_to_lock);
  if (!lock || !wants_tuning(hints_of(outline_.symbols))) return;
  pending_ = false;
  const Threads team = threads(executor);
  team.start();
  const FloatModeScope default_mode;
  const Stopwatch stopwatch;
  tune::SharedBudget& budget = *settings_.shared_budget;
  // The regions before this one may have measured its kernels since it was compiled.
  if (budget.has_several() && !deferred_) choose(Graph(choices_->graph()), team);
  run_deferred_stages(team);
  if (tune::is_settled(choices_->graph_record(), budget_seconds())) return;

  const trace::Span span("tune");
  const double own = budget_seconds() - choices_->graph_record().seconds_spent;
  const double spare = budget.take_spare();
  try {
    measure(team, [&] {
      trace::Span step("set up the tuner");
      const std::unique_ptr<tune::CallTimer> calls = repeated_calls(inputs, team);
      tune::Tuner tuner(*choices_, code_, inputs, team, letting_forks_pass(observer), calls.get());
      step.close();
      tuner.tune(budget_seconds(), spare - stopwatch.seconds());
      step.next("free memory");
    });
    budget.give_spare(own + spare - stopwatch.seconds());
    if (choices_->revision() > 0) dump_program("tuned_");
    lock.unlock();                      // The observer may let a fork pass.
    if (observer) observer(1, "done");  // The observer may not have seen an interruption yet.
  } catch (...) {
    budget.stop();
    throw;
  }
}

std::unique_ptr<tune::CallTimer> Compilation::repeated_calls(std::span<const void* const> inputs, Threads team) {
  if (settings_.target.is_gpu()) return nullptr;
  return std::make_unique<tune::RepeatedCalls>([=, this](const Schedule& run) { return assemble(run, team); }, inputs,
                                               team);
}

bool Compilation::take_turn(const LiveCalls& make_timer) {
  // Each record of the time spent makes the cached plan stale, so that is saved again too.
  constexpr double kRecordingSeconds = 1;
  const FloatModeScope default_mode;
  const std::unique_lock lock(measuring_, std::try_to_lock);
  if (!lock) return !is_locked_by_parent();
  double start = tune::thread_seconds();
  const auto count_time = [&] {
    const double now = tune::thread_seconds();
    unrecorded_seconds_ += now - std::exchange(start, now);
  };
  const ScopeExit count_even_if_cancelled(count_time);
  run_deferred_stages({});
  const tune::GraphRecord before = choices_->graph_record();
  if (tune::is_settled(before, tune::kLongestBudgetSeconds - unrecorded_seconds_) || !allows_hints(outline_))
    return false;

  const int revision = choices_->revision();
  const std::unique_ptr<tune::CallTimer> calls = make_timer([this](const Schedule& run) { return assemble(run, {}); });
  const bool has_raced = tune::Tuner(*choices_, code_, {}, {}, {}, calls.get()).take_turn();
  count_time();
  if (has_raced && choices_->revision() == revision && unrecorded_seconds_ < kRecordingSeconds) return true;
  choices_->record_graph(
      {before.seconds_spent + std::exchange(unrecorded_seconds_, 0), !has_raced && !choices_->has_skipped()});
  choices_->save();
  publish({});
  return has_raced;
}

void Compilation::survey(Executor& executor, const tune::Observer& observer,
                         const std::function<void(tune::Tuner&, const tune::Choices&)>& work) {
  check_sizes(outline_.requirements, outline_.symbols, hints_of(outline_.symbols));
  const ForkDelay delay;
  const std::unique_lock lock = wait_for_measuring();
  const Threads team = threads(executor);
  team.start();
  const FloatModeScope default_mode;
  run_deferred_stages(team);
  measure(team, [&] {
    const std::unique_ptr<tune::CallTimer> calls = repeated_calls({}, team);
    tune::Tuner tuner(*choices_, code_, {}, team, letting_forks_pass(observer), calls.get());
    work(tuner, *choices_);
  });
}

bool Compilation::is_locked_by_parent() const {
  const pid_t process = measuring_process_;
  return process != 0 && process != getpid();
}

std::unique_lock<std::mutex> Compilation::wait_for_measuring() {
  constexpr int kPauseMicroseconds = 1000;
  std::unique_lock lock(measuring_, std::defer_lock);
  ++waiting_threads_;
  const ScopeExit stop_waiting([this] { --waiting_threads_; });
  while (!lock.try_lock()) {
    // A signal handler may run on the thread that holds the lock.
    const bool is_own_lock = measuring_process_ != 0 && measuring_thread_ == thread_id();
    require(!is_own_lock && !is_locked_by_parent(), "this graph is in the middle of being measured");
    const ForkWindow window;  // The thread that measures may be waiting for a fork.
    usleep(kPauseMicroseconds);
  }
  return lock;
}

void Compilation::measure(Threads team, const std::function<void()>& work) {
  choices_->start_over();
  measuring_thread_ = thread_id();
  measuring_process_ = getpid();
  std::exception_ptr failure;
  try {
    work();
  } catch (...) {
    failure = std::current_exception();
  }
  measuring_process_ = 0;
  publish(team);
  if (failure) std::rethrow_exception(failure);
}

}  // namespace fusee
