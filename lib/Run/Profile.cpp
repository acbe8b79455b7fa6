#include "Profile.h"

#include "tcc/Support/JsonWriter.h"
#include "tcc/Support/Printable.h"

#include <algorithm>
#include <iomanip>
#include <map>
#include <sstream>

namespace tcc {
namespace {

/// Raised when a key changes its meaning or goes. New keys do not raise it.
constexpr int profileVersion = 1;
constexpr size_t printedRows = 20;

using Names = std::vector<std::string> Profile::Step::*;

struct Row {
  std::string name; ///< Empty for the steps that have none.
  double seconds;
};

double perRun(const Profile &profile, double seconds) {
  return seconds / static_cast<double>(profile.timedRuns);
}

double totalOf(const Profile &profile) {
  double seconds = 0;
  for (const Profile::Step &step : profile.steps)
    seconds += step.seconds;
  return perRun(profile, seconds);
}

/// Largest first. A fused step has one time, which its names share equally.
std::vector<Row> timeBy(const Profile &profile, Names names) {
  std::map<std::string, double> sums;
  for (const Profile::Step &step : profile.steps) {
    if ((step.*names).empty())
      sums[""] += step.seconds;
    for (const std::string &name : step.*names)
      sums[name] += step.seconds / static_cast<double>((step.*names).size());
  }
  std::vector<Row> rows;
  rows.reserve(sums.size());
  for (const auto &[name, seconds] : sums)
    rows.push_back({name, perRun(profile, seconds)});
  std::ranges::sort(rows, {}, [](const Row &row) { return std::pair(-row.seconds, row.name); });
  return rows;
}

void printTable(std::ostream &out, const Profile &profile, Names names, const char *heading,
                const char *unnamed) {
  double total = totalOf(profile);
  auto print = [&](double seconds, const std::string &name) {
    out << std::setw(12) << std::setprecision(3) << seconds * 1e3 << std::setw(7)
        << std::setprecision(1) << (total > 0 ? 100 * seconds / total : 0) << "  " << name << '\n';
  };
  out << '\n' << std::setw(12) << "ms" << std::setw(7) << "%" << "  " << heading << '\n';
  std::vector<Row> rows = timeBy(profile, names);
  double rest = 0;
  for (size_t index = 0; index < rows.size(); ++index) {
    const Row &row = rows[index];
    if (index < printedRows)
      print(row.seconds, row.name.empty() ? unnamed : printable(row.name));
    else
      rest += row.seconds;
  }
  if (rows.size() > printedRows)
    print(rest, "(" + std::to_string(rows.size() - printedRows) + " more)");
}

} // namespace

std::string Profile::toText() const {
  std::ostringstream out;
  out << std::fixed << std::setprecision(3) << "Profile on " << printable(device) << ": "
      << totalOf(*this) * 1e3 << " ms a step";
  if (isWarm)
    out << ", the mean of " << timedRuns << " after an untimed one.\n";
  else
    out << ".\nThis includes the first call's set-up, which --steps=2 or more leaves out.\n";
  if (isSimulated)
    out << "These are the simulator's times on the CPU. They say nothing about a GPU's.\n";
  printTable(out, *this, &Step::modules, "Module", "(no module)");
  printTable(out, *this, &Step::lines, "Source line", "(no line)");
  return out.str();
}

std::string Profile::toJson() const {
  JsonWriter json;
  json.object([&] {
    json.attribute("version", profileVersion);
    json.attribute("device", printable(device));
    json.attribute("simulated", isSimulated);
    json.attribute("timed_steps", timedRuns);
    json.attribute("warmed_up", isWarm);
    json.attribute("seconds", totalOf(*this));
    for (auto [key, names] : {std::pair("modules", &Step::modules), {"lines", &Step::lines}})
      json.attributeObjects(key, timeBy(*this, names), [&](const Row &row) {
        json.attribute("name", printable(row.name));
        json.attribute("seconds", row.seconds);
      });
    json.attributeObjects("steps", steps, [&](const Step &step) {
      json.attribute("entry", printable(step.entry));
      json.attribute("name", printable(step.name));
      json.attribute("seconds", perRun(*this, step.seconds));
      for (auto [key, names] : {std::pair("modules", &step.modules), {"source", &step.lines}}) {
        json.value(key);
        json.array(*names, [&](const std::string &name) { json.value(printable(name)); });
      }
    });
  });
  return json.str() + "\n";
}

} // namespace tcc
