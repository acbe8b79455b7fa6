#include "ReportPage.h"

#include "Estimate.h"
#include "Html.h"
#include "tcc/Support/Json.h"
#include "tcc/Support/Units.h"

#include <algorithm>
#include <iomanip>
#include <map>

namespace tcc {
namespace {

using Parts = std::vector<Html>;
constexpr auto tag = Html::element;

constexpr std::string_view head = R"(<!DOCTYPE html>
<html lang="en">
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<meta name="viewport" content="width=device-width">
<style>
:root { color-scheme: light dark; --ink: #3573b9; --faint: #8883; }
body { font: 14px/1.45 system-ui, sans-serif; max-width: 76rem; margin: 1.5rem auto; padding: 0 1rem; }
h2 { margin: 1.8rem 0 .3rem; } p { margin: .3rem 0; }
table { border-collapse: collapse; width: 100%; }
th, td { padding: .2rem .6rem; text-align: left; vertical-align: top; border-bottom: 1px solid var(--faint); }
td { overflow-wrap: break-word; } .n { white-space: nowrap; font-variant-numeric: tabular-nums; }
.bar { display: inline-block; height: .7em; margin-right: .4em; background: var(--ink); }
.totals { display: flex; flex-wrap: wrap; gap: .5rem 2.5rem; } .totals b { display: block; font-size: 1.4em; }
svg { width: 100%; } svg text { fill: currentColor; font-size: 12px; }
.held { fill: var(--faint); } .live { fill: var(--ink); } .live:hover { fill: #e08a1e; }
line { stroke: currentColor; stroke-dasharray: 3; } summary { cursor: pointer; }
</style>
)";

std::string textOf(const Json &object, std::string_view key) {
  std::optional<Json> found = object.find(key);
  return std::string(found ? found->asString() : "");
}

std::vector<std::string> textsOf(const Json &object, std::string_view key) {
  std::vector<std::string> texts;
  if (std::optional<Json> list = object.find(key))
    for (Json text : list->elements())
      texts.emplace_back(text.asString());
  return texts;
}

std::string nameOfStep(const Json &step) {
  if (step.find("m"))
    return concatenate("matmul ", textOf(step, "dtype"), " ", step["m"].asInt(), "×",
                       step["n"].asInt(), "×", step["k"].asInt());
  std::string own = textOf(step, "kernel") + textOf(step, "op");
  return own.empty() ? textOf(step, "kind") : own;
}

std::string withoutFolder(const std::string &source) {
  return source.substr(source.rfind('/') + 1);
}

/// Things of one description, such as the same launch in every layer.
struct Group {
  std::string name, reason;
  std::vector<std::string> lines, modules;
  int64_t count = 0, bytes = 0;
  double time = 0;
};

class Groups {
public:
  Group &add(const Json &item, const std::string &name, const std::string &reason = "") {
    std::vector<std::string> lines = textsOf(item, "source");
    Group &group =
        groups.try_emplace({name, reason, lines}, Group{name, reason, lines}).first->second;
    ++group.count;
    group.bytes += item["bytes"].asInt();
    for (std::string &module : textsOf(item, "modules"))
      group.modules.push_back(std::move(module));
    return group;
  }

  /// The costliest come first.
  std::vector<Group> sorted() const {
    std::vector<Group> list;
    list.reserve(groups.size());
    for (const auto &entry : groups)
      list.push_back(entry.second);
    std::ranges::sort(list, std::greater(), [](const Group &g) {
      return std::tie(g.time, g.bytes, g.name, g.reason, g.lines);
    });
    return list;
  }

private:
  std::map<std::tuple<std::string, std::string, std::vector<std::string>>, Group> groups;
};

/// The first of `texts`, which opens to all of them.
Html folded(std::vector<std::string> texts, const std::string &first) {
  std::ranges::sort(texts);
  texts.erase(std::ranges::unique(texts).begin(), texts.end());
  if (texts.empty() || texts == std::vector{first})
    return first;
  Parts parts = {
      tag("summary", {first, texts.size() > 1 ? concatenate(" +", texts.size() - 1) : ""})};
  for (const std::string &text : texts)
    parts.push_back(tag("div", {text}));
  return tag("details", parts);
}

Html number(const Html &text) { return tag("td class=n", {text}); }

/// `last` is the heading and the cell of a column that follows the usual ones.
template <typename Cell>
Html section(const char *title, const char *what, const Groups &groups, const char *last,
             Cell cell) {
  Parts headings;
  for (const char *heading : {"What", "Times", "Bytes", last, "Source", "Module"})
    headings.push_back(tag("th", {heading}));
  Parts rows = {tag("tr", headings)};
  for (const Group &g : groups.sorted())
    rows.push_back(
        tag("tr", {tag("td", {g.name}), number(std::to_string(g.count)),
                   number(formatBytes(g.bytes)), cell(g),
                   tag("td", {folded(g.lines, g.lines.empty() ? "" : withoutFolder(g.lines[0]))}),
                   tag("td", {folded(g.modules, g.modules.empty() ? "" : g.modules[0])})}));
  return tag("section", {tag("h2", {title}), tag("p", {what}),
                         rows.size() > 1 ? tag("table", rows) : tag("p", {"Nothing."})});
}

Html explained(const char *title, const char *what, const Groups &groups) {
  return section(title, what, groups, "Why", [](const Group &g) { return tag("td", {g.reason}); });
}

Html launches(const std::vector<Json> &steps, prim::TargetAttr target) {
  Groups groups;
  double total = 0;
  for (const Json &step : steps) {
    if (step["bytes"].asInt() == 0 || textOf(step, "kind") == "collective")
      continue;
    groups.add(step, nameOfStep(step)).time += secondsOf(step, target);
    total += secondsOf(step, target);
  }
  return section("Launches by cost",
                 "The shares are estimates from bytes, instructions and occupancy. tcc run "
                 "--profile measures them.",
                 groups, "Share", [&](const Group &g) {
                   double percent = 100 * g.time / total;
                   return tag(
                       "td class=n",
                       {tag(concatenate("span class=bar style=width:", 2 * percent, "px"), {}),
                        concatenate(std::fixed, std::setprecision(1), percent, "%")});
                 });
}

Html decisions(const Json &report) {
  Groups saved, recomputed, unfused;
  for (Json value : report["saved"].elements()) {
    std::string shape;
    for (Json size : value["shape"].elements())
      shape += concatenate(shape.empty() ? "" : ", ", size.asInt());
    saved.add(value, concatenate(textOf(value, "dtype"), "[", shape, "]"), textOf(value, "reason"));
  }
  for (Json line : report["recomputed"].elements())
    recomputed.add(line, textOf(line, "ops"), textOf(line, "reason"));
  for (Json step : report["steps"].elements()) {
    std::vector<std::string> notes = textsOf(step, "notes");
    std::ranges::sort(notes);
    notes.erase(std::ranges::unique(notes).begin(), notes.end());
    std::string reasons;
    for (const std::string &note : notes)
      reasons += (reasons.empty() ? "" : "; ") + note;
    if (!reasons.empty())
      unfused.add(step, nameOfStep(step), reasons);
  }
  return tag("div",
             {explained("Saved", "Values that forward keeps for backward.", saved),
              explained("Recomputed", "Lines of forward that backward runs again.", recomputed),
              explained("Left unfused", "Kernels whose results go through memory.", unfused)});
}

Html memoryChart(const Json &report, const std::vector<Json> &steps) {
  constexpr double left = 75, width = 1100, top = 20, height = 200;
  Json memory = report["memory"];
  int64_t held =
      report["peak_bytes"].asInt() - memory["saved"].asInt() - memory["workspace"].asInt();
  int64_t most = std::max<int64_t>(report["peak_bytes"].asInt(), 1);
  for (const Json &step : steps)
    most = std::max(most, held + step["live_bytes"].asInt());
  auto levelOf = [&](int64_t bytes) {
    return top + height * (1 - static_cast<double>(bytes) / static_cast<double>(most));
  };
  auto box = [&](const char *kind, double x, double across, int64_t low, int64_t high,
                 const Html &hint) {
    return tag(concatenate("rect class=", kind, " x=", x, " y=", levelOf(high), " width=", across,
                           " height=", levelOf(low) - levelOf(high)),
               {tag("title", {hint})});
  };
  auto label = [&](double x, double y, const Html &text) {
    return tag(concatenate("text x=", x, " y=", y), {text});
  };

  Parts shapes = {
      box("held", left, width, 0, held, "State, inputs and outputs: " + formatBytes(held)),
      label(0, top + 4, formatBytes(most)), label(0, top + height, "0")};
  double each = width / static_cast<double>(std::max<size_t>(steps.size(), 1)), x = left;
  std::string entry;
  for (const Json &step : steps) {
    if (std::string own = textOf(step, "entry"); own != entry) {
      entry = own;
      shapes.push_back(label(x + 4, top - 6, entry));
      shapes.push_back(tag(concatenate("line x1=", x, " x2=", x, " y1=0 y2=", top + height), {}));
    }
    std::vector<std::string> modules = textsOf(step, "modules");
    int64_t live = step["live_bytes"].asInt();
    shapes.push_back(box("live", x, each + 0.5, held, held + live,
                         concatenate(nameOfStep(step), " ", modules.empty() ? "" : modules[0], ": ",
                                     formatBytes(live))));
    x += each;
  }
  std::string parts;
  for (const auto &[name, bytes] : memory.members())
    if (bytes.asInt() > 0)
      parts += concatenate(parts.empty() ? "" : ", ", name, " ", formatBytes(bytes.asInt()));
  return tag(
      "section",
      {tag("h2", {"Memory over time"}),
       tag("p", {"One bar for each step. Grey is held all along, and blue is the saved values "
                 "and temporaries that are live. Allocated: ",
                 parts, "."}),
       tag("svg viewBox='0 0 1180 225' role=img aria-label='Memory at each step'", shapes)});
}

Html totals(const Json &report) {
  Parts figures;
  auto add = [&](const std::string &value, const char *name) {
    figures.push_back(tag("div", {tag("b", {value}), name}));
  };
  add(formatBytes(report["peak_bytes"].asInt()), "peak memory");
  add(formatBytes(report["saved_bytes"].asInt()), "saved for backward");
  add(std::to_string(report["launches"].asInt()), "launches");
  add(std::to_string(report["library_calls"].asInt()), "library calls");
  add(std::to_string(report["copies"].asInt()), "copies");
  add(formatBytes(report["kernel_bytes"].asInt() + report["library_bytes"].asInt() +
                  report["copy_bytes"].asInt()),
      "moved in all");
  add(formatBytes(report["kernel_bytes"].asInt() + report["copy_bytes"].asInt()),
      "of it by kernels and copies");
  add(formatBytes(report["spill_bytes"].asInt()), "spilled");
  Parts notes;
  for (const std::string &note : textsOf(report, "notes"))
    notes.push_back(tag("li", {note}));
  for (Json layer : report["fp8_layers"].elements())
    if (!layer["converted"].asBool())
      notes.push_back(
          tag("li", {textOf(layer, "name"), " is not in float8: ", textOf(layer, "reason")}));
  return tag("div", {tag("div class=totals", figures), tag("ul", notes)});
}

} // namespace

std::string renderReportPage(std::string_view report, const std::string &title,
                             prim::TargetAttr target) {
  JsonDocument document(report, "the report");
  Json root = document.root();
  std::vector<Json> steps = root["steps"].elements();
  Html heading = concatenate(title, " in ", textOf(root, "mode"), " mode");
  Html body = tag("body", {tag("h1", {heading}), totals(root), memoryChart(root, steps),
                           launches(steps, target), decisions(root)});
  return concatenate(head, tag("title", {heading}).str(), body.str(), "</html>\n");
}

} // namespace tcc
