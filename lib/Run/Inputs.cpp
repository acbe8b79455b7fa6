#include "Inputs.h"

#include "tcc/Support/Convert.h"

#include <ostream>
#include <strings.h>

namespace tcc::running {
namespace {

/// The bytes of the number 1.
std::string oneOf(DType dtype) {
  auto bytesOf = [](auto value) {
    return std::string(reinterpret_cast<const char *>(&value), sizeof value);
  };
  if (isFloat8(dtype))
    return bytesOf(static_cast<uint8_t>(dtype == DType::F8E4M3 ? 0x38 : 0x3c));
  if (dtype == DType::F16 || dtype == DType::BF16)
    return bytesOf(static_cast<uint16_t>(dtype == DType::F16 ? 0x3c00 : 0x3f80));
  return dtype == DType::F32 ? bytesOf(1.0F) : bytesOf(1.0);
}

/// Export writes an input's name in lower case. The results follow the user's spelling of it.
void adoptCapitals(Ports &ports, Port &input, const std::string &spelling) {
  if (input.info.role != TCC_ROLE_INPUT || strcasecmp(input.info.name, spelling.c_str()) != 0)
    return;
  input.resultNames = {"input." + spelling};
  for (Port &port : ports)
    if (port.primal == &input)
      port.resultNames = input.gradientNames();
}

} // namespace

Inputs::Inputs(std::filesystem::path source, const Entries &entries, Ports &ports,
               std::ostream &notes)
    : path(std::move(source)) {
  std::map<std::string, const TensorFile::Entry *> unread;
  if (!path.empty())
    for (const auto &[name, entry] : file.emplace(path).tensors())
      unread.emplace(name, &entry);

  std::string problems, accepted;
  for (Port &port : ports) {
    if (!port.isRead())
      continue;
    for (const auto &named : unread)
      if (!unread.contains(port.nameToRead()))
        adoptCapitals(ports, port, named.first);
    std::string name = port.nameToRead();
    accepted += concatenate(accepted.empty() ? "'" : ", '", name, "'");
    auto found = unread.extract(name);
    if (!found) {
      if (port.info.role == TCC_ROLE_INPUT)
        problems += concatenate("\n  '", name, "' is missing");
      continue;
    }
    const TensorFile::Entry &entry = *found.mapped();
    port.given = &entry.view;
    if (!entry.problem.empty())
      problems += concatenate("\n  '", name, "': ", entry.problem);
    else if (entry.view.layout.dtype != port.dtype())
      problems += concatenate("\n  '", name, "' is ", nameOf(entry.view.layout.dtype),
                              ", but the model takes ", nameOf(port.dtype()));
  }
  for (const Port &port : ports)
    if (port.info.role == TCC_ROLE_OUTPUT && unread.erase(port.gradientNames()[0]))
      notes << "tcc: warning: '" << port.gradientNames()[0] << "' is ignored, because "
            << (entries.backward ? "that output takes no gradient" : "the mode is not grad")
            << "\n";
  for (const auto &named : unread)
    problems += concatenate("\n  '", named.first, "' is not a name that the model reads");

  if (problems.empty())
    return;
  require(file.has_value(), "the model needs --inputs, a safetensors or .npz file with ", accepted);
  fail(path.string(), " does not fit the model, which reads ",
       accepted.empty() ? "nothing" : accepted, ":", problems);
}

std::vector<int64_t> Inputs::givenShape(const Port &port) const {
  if (!(port.info.flags & TCC_PORT_NUMBER))
    return port.given->layout.sizes;
  require(port.given->layout.sizes.empty(), path.string(), ": '", port.info.name,
          "' is a number, and must have no dimensions");
  int64_t number = 0;
  std::string scratch;
  denseAs(DType::I64, *port.given, scratch).copy(reinterpret_cast<char *>(&number), sizeof number);
  return {number, 0};
}

void Inputs::requireGivenShape(const Port &port, const std::vector<int64_t> &shape) const {
  if (port.given && givenShape(port) != shape)
    fail(path.string(), ": '", port.nameToRead(), "' has shape ", formatShape(givenShape(port)),
         ", but the model takes ", formatShape(shape));
}

std::vector<int64_t> Inputs::findSizes(const Api &api, const Entries &entries, Ports &ports) const {
  std::vector<int> ranks;
  std::vector<const int64_t *> shapes;
  for (Port &port : ports)
    if (port.info.role == TCC_ROLE_INPUT) {
      port.shape = givenShape(port);
      ranks.push_back(static_cast<int>(port.shape.size()));
      shapes.push_back(port.shape.data());
    }
  std::vector<int64_t> sizes(api.tcc_program_size_count(api.program));
  tcc_status status =
      entries.areAll
          ? api.tcc_program_infer_sizes(api.program, ranks.data(), shapes.data(), sizes.data())
          : api.tcc_program_entry_infer_sizes(api.program, entries.primary.index, ranks.data(),
                                              shapes.data(), sizes.data());
  if (status != TCC_OK)
    fail(path.string(), ": ", api.tcc_last_error());

  for (Port &port : ports) {
    port.shape.resize(port.info.rank);
    api.check(api.tcc_program_port_shape(api.program, port.index, sizes.data(), port.shape.data(),
                                         &port.bytes));
    if (!port.realSizes)
      requireGivenShape(port, port.shape);
  }
  return sizes;
}

std::string_view Inputs::bytesOf(const Port &port, const std::vector<int64_t> &realShape,
                                 std::string &scratch) const {
  if (!port.given)
    return scratch = port.shape.empty() ? oneOf(port.dtype()) : std::string(port.bytes, '\0');
  std::string_view bytes = denseAs(port.dtype(), *port.given, scratch);
  if (!port.realSizes)
    return bytes;
  requireGivenShape(port, realShape);
  return scratch = resized(bytes, port.dtype(), realShape, port.shape);
}

void requireOutputGradient(const Ports &ports) {
  std::string names;
  for (const Port &port : ports) {
    if (port.info.role != TCC_ROLE_OUTPUT_GRADIENT)
      continue;
    if (port.given || port.shape.empty())
      return;
    names += concatenate(names.empty() ? "'" : " or '", port.nameToRead(), "'");
  }
  require(names.empty(),
          "no output is a scalar and none is given a gradient, so every gradient would be zero; "
          "add ",
          names, " to --inputs, or export a model that returns its loss");
}

} // namespace tcc::running
