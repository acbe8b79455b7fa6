#include "Ports.h"

#include <algorithm>
#include <cstring>
#include <numeric>

namespace tcc::running {

static std::vector<std::string> resultNamesOf(const tcc_port_info &info) {
  if (info.role == TCC_ROLE_OUTPUT)
    return {concatenate("output.", info.position)};
  if (info.role == TCC_ROLE_INPUT)
    return {concatenate("input.", info.name)};
  std::vector<std::string> names = {concatenate("state.", info.name)};
  for (const char *alias : std::span(info.aliases, info.alias_count))
    names.push_back(concatenate("state.", alias));
  return names;
}

std::string Port::nameToRead() const {
  return resultNames[0].substr(info.role == TCC_ROLE_INPUT ? std::strlen("input.") : 0);
}

std::vector<std::string> Port::gradientNames() const {
  std::vector<std::string> names = resultNames;
  for (std::string &name : names)
    name.insert(0, "grad.");
  return names;
}

Ports listPorts(const Api &api, const Entries &entries) {
  std::vector<int> has(api.tcc_program_port_count(api.program), 1), updates = has;
  if (!entries.areAll) {
    api.check(api.tcc_program_entry_ports(api.program, entries.primary.index, has.data()));
    api.check(api.tcc_program_entry_updates(api.program, entries.primary.index, updates.data()));
  }

  Ports ports;
  for (int index = 0; index < std::ssize(has); ++index) {
    tcc_port_info info{sizeof info};
    api.check(api.tcc_program_port(api.program, index, &info));
    bool isState = info.primal < 0 && info.role != TCC_ROLE_INPUT && info.role != TCC_ROLE_OUTPUT;
    if (!has[index])
      info.flags &= ~TCC_PORT_REQUIRES_GRAD;
    if (!updates[index])
      info.flags &= ~TCC_PORT_UPDATED;
    if (has[index] || isState)
      ports.push_back({index, info, resultNamesOf(info)});
  }
  for (Port &port : ports) {
    if (port.info.primal < 0)
      continue;
    port.primal = &portAt(ports, port.info.primal);
    port.resultNames = port.primal->gradientNames();
  }
  for (const Port &listing : ports)
    if (listing.info.flags & TCC_PORT_SIZES)
      for (Port &port : ports)
        if (&port != &listing && port.subject().position == listing.info.position)
          port.realSizes = &listing;
  return ports;
}

const Port &portAt(const Ports &ports, int index) {
  auto found = std::ranges::lower_bound(ports, index, {}, &Port::index);
  require(found != ports.end() && found->index == index, "the entry has no port ", index);
  return *found;
}

bool isModuleState(const tcc_port_info &info) {
  return info.role == TCC_ROLE_PARAMETER || info.role == TCC_ROLE_BUFFER ||
         info.role == TCC_ROLE_CONSTANT;
}

std::string resized(std::string_view bytes, DType dtype, std::span<const int64_t> from,
                    std::span<const int64_t> to) {
  auto bytesOf = [&](std::span<const int64_t> shape) {
    return std::accumulate(shape.begin(), shape.end(), int64_t(byteWidth(dtype)),
                           std::multiplies());
  };
  if (std::ranges::equal(from, to))
    return std::string(bytes);
  std::string result;
  int64_t stride = bytesOf(from.subspan(1));
  for (int64_t row = 0; row < std::min(from[0], to[0]); ++row)
    result += resized(bytes.substr(row * stride, stride), dtype, from.subspan(1), to.subspan(1));
  result.resize(bytesOf(to));
  return result;
}

} // namespace tcc::running
