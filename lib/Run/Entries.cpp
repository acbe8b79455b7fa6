#include "Entries.h"

#include <algorithm>

namespace tcc::running {
namespace {

/// The runtime in a library of format 3 tells no kinds. Its programs have these four names.
tcc_entry_kind kindByName(std::string_view name) {
  return name == "backward"     ? TCC_ENTRY_BACKWARD
         : name == "step"       ? TCC_ENTRY_STEP
         : name == "accumulate" ? TCC_ENTRY_ACCUMULATE
                                : TCC_ENTRY_FORWARD;
}

int choose(const std::vector<tcc_entry_info> &all, const std::string &name) {
  std::string choices;
  for (int index = 0; index < std::ssize(all); ++index) {
    const tcc_entry_info &info = all[index];
    if (name.empty() || name == info.name) {
      require(info.primary == index || name.empty(), "--entry=", name, " only runs with '",
              all.at(info.primary).name, "'; name that entry");
      return info.primary;
    }
    if (info.primary == index)
      choices += concatenate(choices.empty() ? "" : ", ", info.name);
  }
  fail("--entry=", name, ": the model has no such entry, but ", choices);
}

} // namespace

std::vector<tcc_entry_info> listEntries(const Api &api) {
  // An earlier runtime leaves the kind as it finds it.
  constexpr auto untold = static_cast<tcc_entry_kind>(0);
  // A refused program has no entries, and only a call with a status tells why.
  std::vector<tcc_entry_info> all(std::max(api.tcc_program_entry_count(api.program), 1),
                                  {.struct_size = sizeof(tcc_entry_info), .kind = untold});
  int index = 0;
  for (tcc_entry_info &info : all) {
    api.check(api.tcc_program_entry(api.program, index++, &info));
    if (info.kind == untold)
      info.kind = kindByName(info.name);
  }
  return all;
}

Entries::Entries(const Api &api, const std::string &name) {
  std::vector<tcc_entry_info> all = listEntries(api);
  int chosen = choose(all, name);
  for (int index = 0; index < std::ssize(all); ++index) {
    const tcc_entry_info &info = all[index];
    areAll &= info.primary == chosen;
    if (info.primary != chosen)
      continue;
    Entry entry{index, info.name, std::vector<int>(info.argument_count), info.step_count};
    for (int argument = 0; argument < info.argument_count; ++argument)
      api.check(
          api.tcc_program_argument(api.program, index, argument, &entry.argumentPorts[argument]));
    trains |= info.kind == TCC_ENTRY_STEP;
    if (info.kind == TCC_ENTRY_BACKWARD)
      backward = std::move(entry);
    else if (info.kind == TCC_ENTRY_ACCUMULATE)
      accumulate = std::move(entry);
    else
      primary = std::move(entry);
  }
}

} // namespace tcc::running
