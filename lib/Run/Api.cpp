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
  if (own.tcc_model_load_weights_with_flags)
    return own;
  if (!options.spareRuntime.empty())
    return {SharedLibrary({options.spareRuntime}), own.program};
  require(
      !options.profile || own.tcc_model_set_profiling, "the runtime in ", options.library.string(),
      " is too old to profile; compile it again, or keep libtcc_runtime.so in tcc's lib folder");
  return own;
}

} // namespace tcc
