#include "Tuning.h"

#include "Resources.h"
#include "tcc/Support/Error.h"

namespace tcc::runtime {

static constexpr const char *remedy =
    "; its choices among the libraries are ignored, so run tcc tune here";

Tuning::Tuning(const Resources &resources)
    : program(resources.program),
      // While it tunes, `tcc tune` names no device.
      isSameDevice(!program.tunedDevice || !*program.tunedDevice ||
                   resources.device->description() == program.tunedDevice) {
  if (!isSameDevice)
    difference = concatenate("the model was tuned on ", program.tunedDevice, ", not on ",
                             resources.device->description(), remedy);
}

bool Tuning::holdsFor(std::string_view library, size_t version) {
  std::string own = concatenate(library, " ", version);
  loaded += (loaded.empty() ? "" : ", ") + own;
  std::string tuned = concatenate(program.tunedLibraries ? program.tunedLibraries : "", ",");
  if (!isSameDevice || tuned.find(library) == std::string::npos ||
      tuned.find(own + ",") != std::string::npos)
    return isSameDevice;
  difference =
      concatenate("the model was tuned with ", program.tunedLibraries, ", not with ", own, remedy);
  return false;
}

} // namespace tcc::runtime
