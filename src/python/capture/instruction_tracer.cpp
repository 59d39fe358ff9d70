#include "python/capture/instruction_tracer.h"

#include <opcode.h>
#include <pthread.h>

#include <algorithm>
#include <array>
#include <set>
#include <span>
#include <stdexcept>
#include <unordered_map>
#include <utility>

#include "python/capture/frame_slots.h"
#include "python/capture/instruction_events.h"

namespace fusee::python {
namespace {

struct Instruction {
  int opcode = 0;
  int argument = 0;
};

/// `at` counts units of two bytes. Python may report an EXTENDED_ARG in place of the instruction that it extends.
Instruction decode(const nb::bytes& bytecode, int at) {
  const auto* const units = static_cast<const std::array<uint8_t, 2>*>(bytecode.data());
  while (at > 0 && units[at - 1][0] == EXTENDED_ARG) --at;
  int argument = 0;
  for (; units[at][0] == EXTENDED_ARG; ++at) argument = (argument | units[at][1]) << 8;
  return {units[at][0], argument | units[at][1]};
}

bool is_collecting_paused = false;

/// Pauses the garbage collector, since finalisers of unrelated garbage would look like part of the traced function.
/// Returns whether the collector was on.
bool pause_collecting() {
  // A child that another thread forks would never get to resume it.
  [[maybe_unused]] static const int registered = pthread_atfork(nullptr, nullptr, [] {
    if (is_collecting_paused && PyGILState_Check() != 0) PyGC_Enable();
  });
  if (PyGC_Disable() == 0) return false;
  return is_collecting_paused = true;
}

class Tracer {
 public:
  Tracer(const TracerSettings& settings, const nb::list& handlers, const nb::dict& followers, nb::handle enter,
         nb::handle give_up)
      : settings_(settings), handlers_(handlers), followers_(followers), enter_(enter), give_up_(give_up) {}
  Tracer(const Tracer&) = delete;
  Tracer& operator=(const Tracer&) = delete;
  ~Tracer() { resume_collecting(); }

  /// Returns false if an exception, such as KeyboardInterrupt, is to be raised in the traced function.
  bool on_event(PyFrameObject* frame, int event) noexcept {
    try {
      if (!failure_.is_none()) {
        resume_collecting();
        if (event == PyTrace_CALL && !has_given_up_) has_given_up_ = nb::cast<bool>(give_up_());
        return true;
      }
      if (event == PyTrace_OPCODE) on_instruction(frame);
      if (event == PyTrace_CALL) on_entry(frame);
      if (event == PyTrace_EXCEPTION) latest_frame_ = frame;
      if (event == PyTrace_RETURN) on_exit(frame);
    } catch (nb::python_error& error) {
      failure_ = nb::borrow(error.value());
      if (error.matches(PyExc_Exception)) return true;
      error.restore();
      return false;
    } catch (const std::exception& error) {
      fail(error.what());
    }
    return true;
  }

  void fail(const char* reason) noexcept {
    failure_ = nb::steal(PyObject_CallFunction(PyExc_RuntimeError, "s", reason));
  }
  nb::object failure() const { return failure_; }

 private:
  struct Code {
    nb::object object;
    Visibility visibility = Visibility::kTraced;
    nb::bytes bytecode;
    nb::object depths;

    PyCodeObject* operator->() const { return reinterpret_cast<PyCodeObject*>(object.ptr()); }
  };

  /// A running frame that is not traced, and decides whether the frames inside it are traced.
  struct UntracedFrame {
    PyFrameObject* frame;
    Visibility visibility;
  };

  void resume_collecting() {
    if (!std::exchange(has_paused_collecting_, false)) return;
    is_collecting_paused = false;
    PyGC_Enable();
  }

  Code& code_of(PyFrameObject* frame) {
    const nb::object object = nb::steal(reinterpret_cast<PyObject*>(PyFrame_GetCode(frame)));
    const auto [place, is_new] = codes_.try_emplace(object.ptr());
    Code& code = place->second;
    if (is_new) {
      const nb::object visibility = settings_.visibility_of(nb::handle(function_of(frame)));
      code = {object, nb::cast<Visibility>(visibility), nb::bytes(object.attr("co_code"))};
    }
    return code;
  }

  Visibility enclosing_visibility() const {
    return untraced_frames_.empty() ? Visibility::kTraced : untraced_frames_.back().visibility;
  }
  bool is_hidden() const {
    return enclosing_visibility() == Visibility::kHidden ||
           enclosing_visibility() == Visibility::kHiddenUntilTransparent;
  }

  void on_entry(PyFrameObject* frame) {
    if (enclosing_visibility() == Visibility::kHidden) return;
    const Visibility visibility = code_of(frame).visibility;
    if (visibility != Visibility::kTraced) untraced_frames_.push_back({frame, visibility});
    if (is_hidden()) return;
    if (visibility == Visibility::kTraced) instruction_events_.ask_for(frame);
    values_ = {function_of(frame)};
    handle_once(enter_, values_[0], nullptr);
  }

  /// The event's value cannot tell a return from an exception, since Python 3.12 gives None for the latter.
  void on_exit(PyFrameObject* frame) {
    if (!untraced_frames_.empty() && untraced_frames_.back().frame == frame) return untraced_frames_.pop_back();
    if (!is_hidden() && frame != latest_frame_) {
      const nb::str name(code_of(frame)->co_qualname);
      throw std::runtime_error(std::string("Python did not report the instructions of ") + name.c_str());
    }
  }

  void on_instruction(PyFrameObject* frame) {
    if (is_hidden()) return;
    latest_frame_ = frame;
    Code& code = code_of(frame);
    if (is_handled_by_follower(frame, code)) return;
    const auto [opcode, argument] = decode(code.bytecode, PyFrame_GetLasti(frame) / 2);
    const auto [operands, count, mask, shift] = settings_.operand_layouts[opcode];
    const nb::handle handler = PyList_GET_ITEM(handlers_.ptr(), opcode);
    switch (operands) {
      case Operands::kNone: return;
      case Operands::kStack: {
        const nb::int_ number(argument);
        take_stack(frame, code, number, count + ((argument & mask) != 0 ? 1 : 0));
        if (count == 0 || !are_inert(std::span(values_).subspan(1))) handle(handler);
        return;
      }
      case Operands::kAttribute:
        take_stack(frame, code, PyTuple_GET_ITEM(code->co_names, argument >> shift), count);
        return handle_once(handler, values_.back(), values_.front());
      case Operands::kGlobal: {
        const nb::object globals = nb::steal(PyFrame_GetGlobals(frame));
        const nb::object builtins = nb::steal(PyFrame_GetBuiltins(frame));
        values_ = {PyTuple_GET_ITEM(code->co_names, argument >> shift), globals.ptr(), builtins.ptr()};
        return handle_once(handler, globals.ptr(), values_.front());
      }
      case Operands::kCell: values_ = {slot_of(frame, argument)}; return handle_once(handler, values_[0], nullptr);
      case Operands::kKeywordNames: keyword_names_ = PyTuple_GET_ITEM(code->co_consts, argument); return;
      case Operands::kCall:
      case Operands::kKeywordCall:
        take_stack(frame, code, std::exchange(keyword_names_, no_names_), count + argument);
        if (operands == Operands::kKeywordCall) {
          values_.front() = values_.back();
          values_.pop_back();
        }
        if (!PyFunction_Check(values_[1])) handle(handler);
        return;
    }
  }

  bool is_handled_by_follower(PyFrameObject* frame, Code& code) {
    if (followers_.size() == 0) return false;
    const nb::object follower = nb::borrow(PyDict_GetItem(followers_.ptr(), reinterpret_cast<PyObject*>(frame)));
    if (!follower.is_valid()) return false;
    take_stack(frame, code, reinterpret_cast<PyObject*>(frame), std::min(stack_depth(frame, code), 2));
    return handle(follower).ptr() == Py_True;
  }

  int stack_depth(PyFrameObject* frame, Code& code) const {
    if (const std::optional<int> slots = slots_in_use(frame)) return *slots - code->co_nlocalsplus;
    if (!code.depths.is_valid()) code.depths = settings_.stack_depths(code.object);
    return nb::cast<int>(code.depths[nb::int_(PyFrame_GetLasti(frame))]);
  }

  /// Makes `first` and the top `count` slots of the stack the handler's arguments. Empty slots are left out.
  void take_stack(PyFrameObject* frame, Code& code, nb::handle first, int count) {
    const int depth = stack_depth(frame, code);
    if (depth < count) throw std::runtime_error("an instruction has too few operands");
    const int end = code->co_nlocalsplus + depth;
    values_ = {first.ptr()};
    for (int index = end - count; index < end; ++index) {
      if (PyObject* const value = slot_of(frame, index)) values_.push_back(value);
    }
  }

  bool are_inert(std::span<PyObject*> values) const {
    return std::ranges::all_of(values, [&](nb::handle value) {
      return std::ranges::any_of(settings_.inert_types, [&](nb::handle type) { return value.type().is(type); });
    });
  }

  nb::object handle(nb::handle handler) const {
    PyObject* const result = PyObject_Vectorcall(handler.ptr(), values_.data(), values_.size(), nullptr);
    if (result == nullptr) throw nb::python_error();
    return nb::steal(result);
  }

  void handle_once(nb::handle handler, PyObject* subject, PyObject* name) {
    const std::array key = {handler.ptr(), subject, name};
    if (!settled_.contains(key) && handle(handler).ptr() == Py_True) settled_.insert(key);
  }

  const TracerSettings& settings_;
  const nb::list& handlers_;
  const nb::dict& followers_;
  nb::handle enter_;
  nb::handle give_up_;
  bool has_given_up_ = false;
  nb::object failure_ = nb::none();
  bool has_paused_collecting_ = pause_collecting();
  InstructionEvents instruction_events_;
  nb::tuple no_names_ = nb::make_tuple();
  nb::handle keyword_names_ = no_names_;
  std::unordered_map<PyObject*, Code> codes_;
  std::set<std::array<PyObject*, 3>> settled_;  ///< The (handler, object, name) triples that need no further report.
  std::vector<PyObject*> values_;               ///< The arguments of the next handler.
  std::vector<UntracedFrame> untraced_frames_;  ///< The innermost last.
  PyFrameObject* latest_frame_ = nullptr;       ///< The frame of the latest instruction or exception.
};

thread_local Tracer* current_tracer = nullptr;

int trace(PyObject* /*payload*/, PyFrameObject* frame, int event, PyObject* /*value*/) {
  return current_tracer->on_event(frame, event) ? 0 : -1;
}

}  // namespace

bool report_instruction(PyFrameObject* frame) {
  return PyThreadState_Get()->c_tracefunc != trace || current_tracer->on_event(frame, PyTrace_OPCODE);
}

nb::tuple trace_instructions(const TracerSettings& settings, const nb::list& handlers, const nb::dict& followers,
                             nb::handle enter, nb::handle give_up, nb::handle function, const nb::tuple& arguments,
                             const nb::dict& keywords) {
  if (settings.operand_layouts.size() != 256 || handlers.size() != 256) throw nb::value_error("there are 256 opcodes");
  Tracer tracer(settings, handlers, followers, enter, give_up);
  PyThreadState* const thread = PyThreadState_Get();
  if (thread->tracing != 0) tracer.fail("a debugger or another trace function has called it");

  const Py_tracefunc outer_function = thread->c_tracefunc;
  const nb::object outer_payload = nb::borrow(thread->c_traceobj);
  Tracer* const outer_tracer = std::exchange(current_tracer, &tracer);
  PyEval_SetTrace(trace, nullptr);
  const nb::object result = nb::steal(PyObject_Call(function.ptr(), arguments.ptr(), keywords.ptr()));
  {
    const nb::error_scope keeps_the_exception;
    // The function may have started a debugger, which stays.
    if (thread->c_tracefunc == trace) PyEval_SetTrace(outer_function, outer_payload.ptr());
    current_tracer = outer_tracer;
  }
  if (!result.is_valid()) throw nb::python_error();
  return nb::make_tuple(result, tracer.failure());
}

bool is_tracing_instructions() { return current_tracer != nullptr; }

nb::object call_untraced(nb::handle function, const nb::args& arguments) {
  PyThreadState* const thread = PyThreadState_Get();
  PyThreadState_EnterTracing(thread);
  PyObject* const result = PyObject_Call(function.ptr(), arguments.ptr(), nullptr);
  PyThreadState_LeaveTracing(thread);
  if (result == nullptr) throw nb::python_error();
  return nb::steal(result);
}

}  // namespace fusee::python
