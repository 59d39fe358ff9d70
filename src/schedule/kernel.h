// A kernel as the scheduler and the tuner see it, on any device. What it computes, and how, is a back end's business.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "schedule/formula.h"
#include "support/fields.h"

namespace fusee {

class FieldVisitor;
class TrafficCounter;

/// Element `position` of `buffer`.
struct Access {
  BufferId buffer = kNoBuffer;
  Dim position = 0;
};

/// Computes one element, and stores it.
struct ElementStore {
  Formula value;
  Access target;

  FUSEE_FIELDS(value, target)
};

/// One pass over the columns of a row.
struct Stage {
  enum class Kind : uint8_t {
    kMap,     ///< Stores each column.
    kReduce,  ///< Combines the columns, and stores that one value.
    kScan,    ///< In each column, stores the running result along kDepth.
  };

  Kind kind = Kind::kMap;
  ReduceKind reduction = ReduceKind::kSum;
  Dim columns;
  Dim depth = 1;
  ElementStore store;

  FUSEE_FIELDS(kind, reduction, columns, depth, store)

  /// The elements that it writes for each row.
  Dim row_length() const { return kind == Kind::kReduce ? 1 : columns; }
};

std::string_view to_string(Stage::Kind kind);

/// What fused elementwise ops, views, reductions and scans become: for each row, the stages run in order. A later stage
/// reads only what earlier ones wrote for the same row.
struct RowLoops {
  Dim rows;
  std::vector<Stage> stages;

  FUSEE_FIELDS(rows, stages)

  /// Whether a row may be cut into several tasks.
  bool has_independent_columns() const { return stages.size() == 1 && stages[0].kind != Stage::Kind::kReduce; }
};

/// A description from which code can be generated, with its config: the tiles and blocks that change its speed, but
/// never a bit of its results. Copies are deep.
class Kernel {
 public:
  struct Buffer {
    DType dtype;
    /// For a row that lives in the thread's scratch, its offset in bytes. Such buffers come after all the others.
    std::optional<Dim> scratch_offset;
  };

  /// The back end's part, which belongs to one of its kernel families.
  class Body {
   public:
    virtual ~Body() = default;
    virtual std::unique_ptr<Body> clone() const = 0;

    /// A word for reports, such as "matmul".
    virtual std::string_view family() const = 0;
    /// Visits every field that affects the generated code.
    virtual void visit(FieldVisitor& visitor) = 0;
    /// Null unless it was made from RowLoops.
    virtual const RowLoops* row_loops() const = 0;
    virtual void count(TrafficCounter& counter) const = 0;

    /// As reports show it and the tuning store keeps it: "vectors=2 block=0 prefetch=0 split=auto".
    virtual std::string config_text() const = 0;
    /// Parses a config. If the text is not a valid config, returns false and leaves the config unspecified.
    virtual bool read_config(std::string_view text) = 0;
  };

  Kernel() = default;
  explicit Kernel(std::unique_ptr<Body> body) : body_(std::move(body)) {}
  Kernel(const Kernel& other) : Kernel(other, other.body_ ? other.body_->clone() : nullptr) {}
  /// A kernel with the buffers of `other` and a new body.
  Kernel(const Kernel& other, std::unique_ptr<Body> body)
      : buffers(other.buffers), row_bytes(other.row_bytes), runs_once(other.runs_once), body_(std::move(body)) {}
  Kernel(Kernel&&) = default;
  Kernel& operator=(const Kernel& other) { return *this = Kernel(other); }
  Kernel& operator=(Kernel&&) = default;
  ~Kernel() = default;

  Body& body() { return *body_; }
  const Body& body() const { return *body_; }
  std::string_view family() const { return body_->family(); }
  const RowLoops* row_loops() const { return body_->row_loops(); }
  std::string config_text() const { return body_->config_text(); }
  /// Nothing unless `text` spells a valid config for this kernel.
  std::optional<Kernel> with_config(std::string_view text) const;

  /// Calls `visit` on every mention of a buffer in memory, in the order of the fields.
  void for_each_buffer(const std::function<void(BufferId& buffer, Dim& position)>& visit);
  void for_each_formula(const std::function<void(const Formula&)>& visit) const;
  /// The kernel's buffers, each once, in the order of their first mention.
  std::vector<BufferId> mentioned_buffers() const;

  /// The kernel as text, for dumps and as the key of its code. It lists every field, so equal text means equal code.
  friend std::string to_string(const Kernel& kernel);

  std::vector<Buffer> buffers;  ///< Empty until the kernel has its own numbering of them.
  Dim row_bytes;                ///< The total of the buffers in scratch.
  /// Whether it only prepares weights, so that optimising its code may take longer than running it.
  bool runs_once = false;

 private:
  std::unique_ptr<Body> body_;
};

}  // namespace fusee
