// The report page's SVG plots: the roofline, and the live memory at each step of a plan.
#include <algorithm>
#include <cmath>
#include <numbers>
#include <optional>

#include "tools/report/charts.h"
#include "tools/report/listing.h"

namespace fusee::report {
namespace {

constexpr double kLeft = 70;
constexpr double kRight = 880;
constexpr double kTop = 20;

/// A plot's area, with its axes' titles.
class Canvas {
 public:
  Canvas(double bottom, std::string_view x_title, std::string_view y_title) : bottom_(bottom) {
    svg_ = fmt::format(R"(<svg viewBox="0 0 900 {}" role="img" aria-label="{} against {}">)", bottom + 45, y_title,
                       x_title);
    label((kLeft + kRight) / 2, bottom + 38, "middle", x_title);
    svg_ += fmt::format(R"svg(<text transform="translate(14 {}) rotate(-90)" text-anchor="middle">{}</text>)svg",
                        (kTop + bottom) / 2, y_title);
  }

  /// Converts a position on the axis, from 0 to 1, to pixels.
  static double x(double share) { return std::lerp(kLeft, kRight, share); }
  double y(double share) const { return std::lerp(bottom_, kTop, share); }

  void x_tick(double share, std::string_view text) {
    line("grid", x(share), kTop, x(share), bottom_);
    label(x(share), bottom_ + 17, "middle", text);
  }
  void y_tick(double share, std::string_view text) {
    line("grid", kLeft, y(share), kRight, y(share));
    label(kLeft - 6, y(share) + 4, "end", text);
  }
  void line(std::string_view style, double x1, double y1, double x2, double y2) {
    add(fmt::format(R"(<line class="{}" x1="{:.1f}" y1="{:.1f}" x2="{:.1f}" y2="{:.1f}"/>)", style, x1, y1, x2, y2));
  }
  void label(double x, double y, std::string_view anchor, std::string_view text) {
    add(fmt::format(R"(<text x="{:.1f}" y="{:.1f}" text-anchor="{}">{}</text>)", x, y, anchor,
                    html_text(std::string(text))));
  }
  void add(const std::string& element) { svg_ += element + "\n"; }
  std::string finish() const { return svg_ + "</svg>\n"; }

 private:
  double bottom_;
  std::string svg_;
};

/// A logarithmic axis between two powers of ten, which covers the given positive values.
struct LogAxis {
  int low;
  int high;

  explicit LogAxis(const std::vector<double>& values)
      : low(static_cast<int>(std::floor(std::log10(std::ranges::min(values))))),
        high(static_cast<int>(std::floor(std::log10(std::ranges::max(values) * 1.3))) + 1) {}

  double share(double value) const { return (std::log10(value) - low) / (high - low); }
};

struct Point {
  size_t row;
  double intensity;
  double gflops;
};

/// Finds room for the labels of a plot's points, so that none covers a point or another label.
class LabelPlacer {
 public:
  struct Box {
    double x;  ///< With `y`, its centre.
    double y;
    double width;
    double height;
  };

  explicit LabelPlacer(double bottom) : bottom_(bottom) {}

  void reserve(const Box& box) { taken_.push_back(box); }

  /// The nearest free place around a point, if there is any.
  std::optional<Box> place(const Box& point, std::string_view text) {
    constexpr double kCharacterWidth = 5.8;
    constexpr double kHeight = 12;
    constexpr int kRings = 24;
    constexpr int kDirections = 16;
    const double width = kCharacterWidth * static_cast<double>(text.size());
    for (int ring = 0; ring < kRings; ++ring) {
      const double distance = point.width / 2 + 2 + ring * kHeight;
      for (int direction = 0; direction < kDirections; ++direction) {
        const double angle = 2 * std::numbers::pi * direction / kDirections;
        const Box box{point.x + std::cos(angle) * (distance + width / 2),
                      point.y + std::sin(angle) * (distance + kHeight / 2), width, kHeight};
        if (is_free(box)) return taken_.emplace_back(box);
      }
    }
    return std::nullopt;
  }

 private:
  bool is_free(const Box& box) const {
    const auto overlaps = [&](const Box& other) {
      return 2 * std::abs(box.x - other.x) < box.width + other.width &&
             2 * std::abs(box.y - other.y) < box.height + other.height;
    };
    return box.x - box.width / 2 > kLeft && box.x + box.width / 2 < kRight && box.y - box.height / 2 > kTop &&
           box.y + box.height / 2 < bottom_ && std::ranges::none_of(taken_, overlaps);
  }

  double bottom_;
  std::vector<Box> taken_;
};

std::string bytes_text(double bytes) {
  if (bytes < 1e3) return fmt::format("{:.0f} B", bytes);
  return bytes < 1e6 ? figure(bytes / 1e3) + " kB" : figure(bytes / 1e6) + " MB";
}

}  // namespace

std::string roofline_plot(std::span<const KernelRow> rows, const cpu::Roofline& roofline) {
  const double peak = roofline.flops / 1e9;
  const double from_memory = roofline.memory_bytes_per_second / 1e9;
  std::vector<Point> points;
  double total_seconds = 0;
  for (size_t i = 0; i < rows.size(); ++i) {
    const Traffic& traffic = rows[i].traffic;
    total_seconds += rows[i].calls * rows[i].seconds();
    if (rows[i].seconds() <= 0 || traffic.flops <= 0 || traffic.bytes() <= 0) continue;
    points.push_back({i, traffic.flops / traffic.bytes(), traffic.flops / rows[i].seconds() / 1e9});
  }
  if (points.empty() || peak <= 0 || from_memory <= 0)
    return "<p>No timed kernel does floating-point arithmetic.</p>\n";

  std::vector<double> intensities{0.1, peak / from_memory};
  std::vector<double> speeds{0.1 * from_memory, peak};
  for (const Point& point : points) {
    intensities.push_back(point.intensity);
    speeds.push_back(point.gflops);
  }
  const LogAxis across(intensities);
  const LogAxis up(speeds);
  constexpr double kBottom = 380;
  Canvas canvas(kBottom, "FLOP for each byte read or written", "GFLOP/s");
  for (int power = across.low; power <= across.high; ++power) {
    canvas.x_tick(across.share(std::pow(10, power)), fmt::format("{:g}", std::pow(10, power)));
  }
  for (int power = up.low; power <= up.high; ++power) {
    canvas.y_tick(up.share(std::pow(10, power)), fmt::format("{:g}", std::pow(10, power)));
  }

  const auto x = [&](double intensity) { return Canvas::x(across.share(intensity)); };
  const auto y = [&](double gflops) { return canvas.y(up.share(gflops)); };
  const auto roof = [&](std::string_view style, double bandwidth) {
    const double ridge = std::max(peak / bandwidth, std::pow(10, across.low));
    const double first = std::min(std::max(std::pow(10, across.low), std::pow(10, up.low) / bandwidth), ridge);
    canvas.line(style, x(first), y(std::min(first * bandwidth, peak)), x(ridge), y(peak));
    canvas.line(style, x(ridge), y(peak), kRight, y(peak));
  };
  std::string caches;
  for (const cpu::Roofline::Level& level : roofline.caches) {
    roof("cache", level.bytes_per_second / 1e9);
    caches += fmt::format("{}{} GB/s", caches.empty() ? "" : ", ", figure(level.bytes_per_second / 1e9));
  }
  roof("roof", from_memory);
  canvas.label(kRight - 4, y(peak) - 8, "end", figure(peak) + " GFLOP/s");

  const auto share_of = [&](const Point& point) {
    return rows[point.row].calls * rows[point.row].seconds() / total_seconds;
  };
  const auto disc_of = [&](const Point& point) {
    const double diameter = 6 + 28 * std::sqrt(share_of(point));
    return LabelPlacer::Box{x(point.intensity), y(point.gflops), diameter, diameter};
  };
  LabelPlacer placer(kBottom);
  placer.reserve({(kLeft + kRight) / 2, y(peak), kRight - kLeft, 2});
  placer.reserve({kRight - 45, y(peak) - 12, 90, 14});
  for (const Point& point : points) placer.reserve(disc_of(point));
  // The costliest kernels come first, and so get the best places.
  for (const Point& point : points) {
    const KernelRow& row = rows[point.row];
    const LabelPlacer::Box disc = disc_of(point);
    const std::string title = fmt::format("{} ({}): {} GFLOP/s, {:.1f}% of the time", row.name, ops_text(row),
                                          figure(point.gflops), 100 * share_of(point));
    canvas.add(fmt::format(R"(<a href="#kernel-{}"><title>{}</title><circle cx="{:.1f}" cy="{:.1f}" r="{:.1f}"/>)",
                           point.row, html_text(title), disc.x, disc.y, disc.width / 2));
    if (const std::optional<LabelPlacer::Box> box = placer.place(disc, row.name)) {
      canvas.line("leader", disc.x, disc.y, std::clamp(disc.x, box->x - box->width / 2, box->x + box->width / 2),
                  std::clamp(disc.y, box->y - box->height / 2, box->y + box->height / 2));
      canvas.add(fmt::format(R"(<text class="point" x="{:.1f}" y="{:.1f}" text-anchor="middle">{}</text>)", box->x,
                             box->y + 3.5, html_text(row.name)));
    }
    canvas.add("</a>");
  }
  const size_t absent = rows.size() - points.size();
  return fmt::format(
      "<p>A point is a kernel, and its size is its share of the time. The solid roof is for data from memory "
      "({} GB/s){}.{}</p>\n{}",
      figure(from_memory),
      caches.empty() ? "" : fmt::format(", and the dashed ones for data from the caches ({})", caches),
      absent == 0 ? "" : fmt::format(" Not plotted, for lack of arithmetic or a time: {}.", absent), canvas.finish());
}

std::string memory_plot(const MemoryUse& memory) {
  constexpr size_t kMostBars = 400;
  const std::vector<MemoryUse::Moment>& steps = memory.steps;
  const std::string ports = fmt::format("The inputs that are read, weights included, hold {}, and the outputs {}.",
                                        bytes_text(static_cast<double>(memory.input_bytes)),
                                        bytes_text(static_cast<double>(memory.output_bytes)));
  if (memory.arena_bytes == 0) return fmt::format("<p>No intermediate is stored. {}</p>\n", ports);

  const auto arena = static_cast<double>(memory.arena_bytes);
  const auto count = static_cast<double>(steps.size());
  Canvas canvas(220, "step", "live intermediates");
  for (const double share : {0.0, 0.5, 1.0}) canvas.y_tick(share, fmt::format("{:g}%", 100 * share));
  const size_t stride = steps.size() / 10 + 1;
  for (size_t step = 0; step < steps.size(); step += stride) {
    canvas.x_tick((static_cast<double>(step) + 0.5) / count, std::to_string(step));
  }
  // A bar that stands for several steps shows the largest.
  const size_t width = steps.size() / kMostBars + 1;
  for (size_t first = 0; first < steps.size(); first += width) {
    const auto part = std::span(steps).subspan(first, std::min(width, steps.size() - first));
    const MemoryUse::Moment& moment = *std::ranges::max_element(part, {}, &MemoryUse::Moment::live_bytes);
    const auto live = static_cast<double>(moment.live_bytes);
    canvas.add(fmt::format(
        R"(<rect x="{:.2f}" y="{:.1f}" width="{:.2f}" height="{:.1f}"><title>step {}, {}: {}</title></rect>)",
        Canvas::x(static_cast<double>(first) / count), canvas.y(live / arena),
        0.9 * (kRight - kLeft) * static_cast<double>(part.size()) / count, canvas.y(0) - canvas.y(live / arena),
        &moment - steps.data(), html_text(moment.kernel), bytes_text(live)));
  }
  canvas.line("roof", kLeft, kTop, kRight, kTop);
  canvas.label(kRight, kTop - 6, "end", "the arena: " + bytes_text(arena));
  const auto peak = static_cast<double>(std::ranges::max(steps, {}, &MemoryUse::Moment::live_bytes).live_bytes);
  return fmt::format("<p>Intermediates share an arena of {}, and at most {} of them are alive at once. {}</p>\n{}",
                     bytes_text(arena), bytes_text(peak), ports, canvas.finish());
}

}  // namespace fusee::report
