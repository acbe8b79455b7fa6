#include "PickledTensors.h"
#include "Target.h"

void tryInput(std::string_view bytes) {
  try {
    tcc::readPickledTensors(bytes);
  } catch (const tcc::Error &) {
    tcc::readPickledSubclass(bytes, "weight");
  }
}
