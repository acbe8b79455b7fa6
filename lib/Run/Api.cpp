#include "Api.h"

#include "tcc/Runtime/Abi.h"

namespace fs = std::filesystem;

namespace tcc {

static Api loadOwnApi(const fs::path &library) {
  try {
    SharedLibrary loaded({fs::absolute(library)});
    return {loaded, *loaded.get<const tcc_program *>(abi::libraryProgramSymbol)};
  } catch (const Error &error) {
    fail("cannot load ", library.string(),
         " as a model from `tcc MODEL -o NAME.so`: ", error.what());
  }
}

Api loadApi(const RunOptions &options) {
  Api own = loadOwnApi(options.library);
  // The runtime of format 3 does not check that the weights cover the model.
  if (!own.tcc_model_load_weights_with_flags && !options.spareRuntime.empty())
    return {SharedLibrary({options.spareRuntime}), own.program};
  return own;
}

} // namespace tcc
