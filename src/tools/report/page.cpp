#include "tools/report/page.h"

#include <map>

#include "tools/report/charts.h"
#include "tools/report/page_style.h"

namespace fusee::report {
namespace {

struct Section {
  std::string_view id;
  std::string_view title;
  std::string body;
};

std::string folded(const std::string& summary, const std::string& body) {
  return fmt::format("<details><summary>{}</summary>\n{}</details>\n", html_text(summary), body);
}

std::string folded_code(const KernelText& text) {
  const auto block = [](const std::string& title, const std::string& code) {
    return folded(title, fmt::format("<pre>{}</pre>", html_lines(code)));
  };
  return block("Fusee's IR", text.description) + block("LLVM IR", text.llvm_ir) + block("Assembly", text.assembly);
}

/// The timed kernels in the order of `rows`, and then those that prepare weights.
std::string kernel_details(const Request& request, const std::vector<KernelRow>& rows) {
  std::map<std::string, KernelText> texts;
  for (size_t graph = 0; graph < request.graphs.size(); ++graph) {
    for (KernelText& text : request.graphs[graph]->kernel_texts()) {
      const std::string name = request.prefix(graph) + text.name;
      texts.emplace(name, std::move(text));
    }
  }
  std::string html;
  for (size_t i = 0; i < rows.size(); ++i) {
    Table configs = config_table(rows[i]);
    const std::string summary = std::exchange(configs.caption, rows[i].shapes);
    // Another thread's tuning may have replaced the kernel since it was timed.
    const auto text = texts.extract(rows[i].name);
    html += folded(summary, fmt::format("<div id=\"kernel-{}\">{}</div>\n{}", i, to_html({configs}),
                                        text ? folded_code(text.mapped()) : ""));
  }
  for (const auto& [name, text] : texts)
    html += folded(name + ": runs once for each set of weights", folded_code(text));
  return html.empty() ? "<p>There is no kernel.</p>\n" : html;
}

std::string fallback_table(const Subject& subject) {
  Table table{.caption = subject.fallbacks.empty() ? "None: Fusee compiled every op." : "These run in PyTorch.",
              .columns = {{"op"}, {"reason"}}};
  for (const auto& [op, reason] : subject.fallbacks)
    table.rows.push_back({op, reason.empty() ? "it is not supported" : reason});
  return to_html({table});
}

std::string memory_plots(const std::vector<MemoryUse>& graphs) {
  std::string html = graphs.empty() ? "<p>There is no plan.</p>\n" : "";
  for (size_t graph = 0; graph < graphs.size(); ++graph) {
    html += (graphs.size() > 1 ? fmt::format("<h3>graph_{}</h3>\n", graph) : "") + memory_plot(graphs[graph]);
  }
  return html;
}

}  // namespace

std::string make_page(const Request& request, const Subject& subject, bool all_configs) {
  // Measuring a fusion can replace kernels, so fusions are listed before kernels.
  const Listing fusions = list_fusions(request, true);
  const KernelListing kernels = list_kernels(request, all_configs);
  const std::vector<Section> sections{
      {"losses", "Largest losses", to_html(list_losses(subject.logs, kernels.rows, subject.callers).tables)},
      {"calls", "Calls", to_html(list_calls(subject.logs).tables)},
      {"roofline", "Roofline", roofline_plot(kernels.rows, kernels.roofline)},
      {"kernels", "Kernels by cost", to_html(kernels.overview)},
      {"configs", "Configs, IR and assembly", kernel_details(request, kernels.rows)},
      {"fusions", "Fusion decisions", to_html(fusions.tables)},
      {"fallbacks", "Fallbacks", fallback_table(subject)},
      {"compile", "Compile time", flame_chart(subject.spans)},
      {"memory", "Memory over the plan", memory_plots(kernels.memory)},
  };

  std::string html = fmt::format(R"(<!DOCTYPE html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'; script-src 'unsafe-inline'">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>Fusee report: {0}</title>
<style>{1}</style>
</head>
<body>
<h1>Fusee report: {0}</h1>
)",
                                 html_text(subject.title), kPageStyle);
  html += "<p>";
  for (const std::string& note : subject.notes) html += html_text(note) + "<br>\n";
  html += "</p>\n<nav>\n";
  for (const Section& section : sections) html += fmt::format("<a href=\"#{}\">{}</a>\n", section.id, section.title);
  html += "</nav>\n";
  for (const Section& section : sections) {
    html += fmt::format("<section id=\"{}\">\n<h2>{}</h2>\n{}</section>\n", section.id, section.title, section.body);
  }
  return html + fmt::format("<script>{}</script>\n</body>\n</html>\n", kPageScript);
}

}  // namespace fusee::report
