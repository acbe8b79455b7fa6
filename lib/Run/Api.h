#pragma once

#include "tcc/Run/Run.h"
#include "tcc/Support/Error.h"
#include "tcc/Support/SharedLibrary.h"

namespace tcc {

/// The C API of the runtime inside a compiled library.
struct Api {
  SharedLibrary library;
  const tcc_program *program;
  TCC_IMPORT(tcc_last_error);
  TCC_IMPORT(tcc_device_open);
  TCC_IMPORT(tcc_device_close);
  TCC_IMPORT(tcc_device_backend);
  TCC_IMPORT(tcc_device_arch);
  TCC_IMPORT(tcc_device_description);
  TCC_IMPORT(tcc_device_allocate);
  TCC_IMPORT(tcc_device_upload);
  TCC_IMPORT(tcc_device_download);
  TCC_IMPORT(tcc_program_port_count);
  TCC_IMPORT(tcc_program_port);
  TCC_IMPORT(tcc_program_entry_count);
  TCC_IMPORT(tcc_program_entry);
  TCC_IMPORT(tcc_program_argument);
  TCC_IMPORT(tcc_program_size_count);
  TCC_IMPORT(tcc_program_infer_sizes);
  TCC_IMPORT(tcc_program_port_shape);
  TCC_IMPORT(tcc_program_memory);
  TCC_IMPORT(tcc_model_create);
  TCC_IMPORT(tcc_model_destroy);
  TCC_IMPORT(tcc_model_load_weights);
  TCC_IMPORT(tcc_model_set_seed);
  TCC_IMPORT(tcc_model_set_hyperparameter);
  TCC_IMPORT(tcc_model_save_checkpoint);
  TCC_IMPORT(tcc_model_load_checkpoint);
  TCC_IMPORT(tcc_model_state);
  TCC_IMPORT(tcc_model_read_state);
  TCC_IMPORT(tcc_model_gradient);
  TCC_IMPORT(tcc_model_reserve);
  TCC_IMPORT(tcc_model_call);
  TCC_IMPORT(tcc_model_check);
  TCC_IMPORT(tcc_program_step);
  TCC_IMPORT(tcc_model_set_profiling);
  TCC_IMPORT(tcc_model_step_time);
  TCC_IMPORT(tcc_model_call_counts);
  TCC_IMPORT(tcc_program_uses_ranks);
  TCC_IMPORT(tcc_model_group);
  TCC_IMPORT(tcc_group_rank);
  TCC_IMPORT(tcc_group_join);
  TCC_IMPORT(tcc_group_leave);
  TCC_IMPORT(tcc_launcher_rank);
  // The runtime in a library of format 3 lacks these.
  TCC_IMPORT_IF_PRESENT(tcc_model_load_weights_with_flags);
  TCC_IMPORT_IF_PRESENT(tcc_model_skipped_steps);
  TCC_IMPORT_IF_PRESENT(tcc_program_entry_ports);
  TCC_IMPORT_IF_PRESENT(tcc_program_entry_updates);
  TCC_IMPORT_IF_PRESENT(tcc_program_entry_infer_sizes);
  TCC_IMPORT_IF_PRESENT(tcc_program_entry_memory);
  TCC_IMPORT_IF_PRESENT(tcc_model_reserve_entry);
  TCC_IMPORT_IF_PRESENT(tcc_model_time_call);
  TCC_IMPORT_IF_PRESENT(tcc_model_libraries);
  TCC_IMPORT_IF_PRESENT(tcc_model_tuning_mismatch);
  TCC_IMPORT_IF_PRESENT(tcc_program_for_backend);
  TCC_IMPORT_IF_PRESENT(tcc_model_save_adapter);

  /// The part whose steps and memory are those on `device`, which runs a model of the program.
  const tcc_program *programOn(const tcc_device *device) const {
    return tcc_program_for_backend ? tcc_program_for_backend(program, tcc_device_backend(device))
                                   : program;
  }

  bool usesRanks() const { return tcc_program_uses_ranks(program) != 0; }

  void check(tcc_status status) const {
    if (status != TCC_OK)
      fail(tcc_last_error());
  }
};

/// Throws tcc::Error.
Api loadApi(const RunOptions &options);

} // namespace tcc
