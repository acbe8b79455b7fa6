#include "Ptx/Syntax.h"
#include "Target.h"

void tryInput(std::string_view bytes) { tcc::sim::ptx::parse(std::string(bytes)); }
