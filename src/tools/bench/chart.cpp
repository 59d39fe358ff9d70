#include "tools/bench/chart.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "support/error.h"
#include "tools/report/table.h"

namespace fusee::bench {
namespace {

constexpr double kWidth = 900;
constexpr double kRight = 850;
constexpr double kLine = 16;

/// The Okabe-Ito palette, which colour-blind readers can also tell apart.
std::string_view colour(size_t series) {
  constexpr std::array kColours{"#999999", "#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#000000"};
  return kColours[series % kColours.size()];
}

/// The value axis, from 0 to a round number above every point.
struct Scale {
  explicit Scale(const Chart& chart) {
    double most = 1;
    for (const Chart::Series& series : chart.series) {
      for (const std::optional<Estimate>& point : series.points)
        most = std::max(most, point ? point->value + point->error : 0);
    }
    most = std::min(most, 1e12);
    const double power = std::pow(10, std::floor(std::log10(most / 4)));
    step = power * (most / power < 8 ? 1 : most / power < 16 ? 2 : 5);
    ticks = static_cast<int>(std::ceil(most / step));
  }

  double share(double value) const { return std::clamp(value / (step * ticks), 0.0, 1.0); }

  double step;
  int ticks;
};

class Drawing {
 public:
  explicit Drawing(const Chart& chart) : chart_(chart), scale_(chart) {
    text(kWidth / 2, 20, "middle", chart.title);
    for (size_t i = 0; i < chart.series.size(); ++i) {
      const double x = 20 + kWidth / 3 * static_cast<double>(i % 3);
      top_ += i % 3 == 0 ? kLine : 0;
      box(x, top_ - 10, 10, 10, colour(i));
      text(x + 15, top_, "start", chart.series[i].name);
    }
    top_ += kLine;
  }

  std::string finish() && {
    const double height = chart_.times.empty() ? bars() : lines();
    return fmt::format(
        R"(<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {0} {1:.0f}" role="img" font-family="sans-serif" font-size="12">)"
        R"(<rect width="{0}" height="{1:.0f}" style="fill:#fff"/><g fill="#222">{2}</g></svg>)"
        "\n",
        kWidth, height, "\n" + svg_);
  }

 private:
  void text(double x, double y, std::string_view anchor, const std::string& content) {
    svg_ += fmt::format(R"(<text x="{:.1f}" y="{:.1f}" text-anchor="{}">{}</text>)"
                        "\n",
                        x, y, anchor, report::html_text(content));
  }
  void line(double x1, double y1, double x2, double y2, std::string_view stroke) {
    svg_ += fmt::format(R"(<line x1="{:.1f}" y1="{:.1f}" x2="{:.1f}" y2="{:.1f}" stroke="{}"/>)"
                        "\n",
                        x1, y1, x2, y2, stroke);
  }
  void box(double x, double y, double width, double height, std::string_view fill) {
    svg_ += fmt::format(R"(<rect x="{:.1f}" y="{:.1f}" width="{:.1f}" height="{:.1f}" style="fill:{}"/>)"
                        "\n",
                        x, y, width, height, fill);
  }

  // Each returns the height of the image.

  double bars() {
    constexpr double kLeft = 220;
    constexpr double kBar = 13;
    const auto x = [&](double value) { return std::lerp(kLeft, kRight, scale_.share(value)); };
    const double group = kBar * static_cast<double>(chart_.series.size() + 1);
    const double bottom = top_ + group * static_cast<double>(chart_.labels.size());
    for (int tick = 0; tick <= scale_.ticks; ++tick) {
      line(x(tick * scale_.step), top_, x(tick * scale_.step), bottom, "#ddd");
      text(x(tick * scale_.step), bottom + kLine, "middle", fmt::format("{:g}", tick * scale_.step));
    }
    for (size_t i = 0; i < chart_.labels.size(); ++i) {
      double y = top_ + group * static_cast<double>(i) + kBar / 2;
      text(kLeft - 8, y + group / 2 - 2, "end", chart_.labels[i]);
      for (size_t series = 0; series < chart_.series.size(); ++series, y += kBar) {
        const std::optional<Estimate>& point = chart_.series[series].points[i];
        if (!point) continue;
        box(kLeft, y, x(point->value) - kLeft, kBar - 1, colour(series));
        line(x(point->value - point->error), y + kBar / 2, x(point->value + point->error), y + kBar / 2, "#222");
        text(x(point->value + point->error) + 4, y + kBar - 2, "start", fmt::format("{:.2f}", point->value));
      }
    }
    return bottom + 2 * kLine;
  }

  double lines() {
    constexpr double kLeft = 60;
    const double bottom = top_ + 320;
    const double span = chart_.times.back() - chart_.times.front();
    const auto x = [&](size_t i) {
      return std::lerp(kLeft, kRight, span > 0 ? (chart_.times[i] - chart_.times.front()) / span : 0.5);
    };
    const auto y = [&](double value) { return std::lerp(bottom, top_, scale_.share(value)); };
    for (int tick = 0; tick <= scale_.ticks; ++tick) {
      line(kLeft, y(tick * scale_.step), kRight, y(tick * scale_.step), "#ddd");
      text(kLeft - 8, y(tick * scale_.step) + 4, "end", fmt::format("{:g}", tick * scale_.step));
    }
    text(x(0), bottom + kLine, span > 0 ? "start" : "middle", chart_.labels.front());
    if (span > 0) text(kRight, bottom + kLine, "end", chart_.labels.back());
    for (size_t series = 0; series < chart_.series.size(); ++series) {
      std::optional<std::pair<double, double>> last;
      for (size_t i = 0; i < chart_.labels.size(); ++i) {
        const std::optional<Estimate>& point = chart_.series[series].points[i];
        if (!point) continue;
        if (last) line(last->first, last->second, x(i), y(point->value), colour(series));
        last = {x(i), y(point->value)};
        line(x(i), y(point->value - point->error), x(i), y(point->value + point->error), colour(series));
        box(x(i) - 3, y(point->value) - 3, 6, 6, colour(series));
      }
    }
    return bottom + 2 * kLine;
  }

  const Chart& chart_;
  Scale scale_;
  double top_ = 28;
  std::string svg_;
};

}  // namespace

std::string to_svg(const Chart& chart) { return Drawing(chart).finish(); }

}  // namespace fusee::bench
