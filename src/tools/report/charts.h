// The charts of the report page. Each function returns an HTML fragment, which page_style.h styles.
#pragma once

#include <span>
#include <string>

#include "compiler/report.h"
#include "support/trace.h"

namespace fusee::report {

/// A flame chart with a lane for each thread. Time in which no span was open is left out.
std::string flame_chart(std::vector<trace::Event> spans);

/// The point of `rows[i]` links to the element "kernel-i".
std::string roofline_plot(std::span<const KernelRow> rows, const cpu::Roofline& roofline);

std::string memory_plot(const MemoryUse& memory);

}  // namespace fusee::report
