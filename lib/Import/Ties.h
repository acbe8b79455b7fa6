// A file gives a tied weight one input for each of its names.
#pragma once

#include "prim/Port.h"
#include "tcc/Formats/Pt2Archive.h"
#include "tcc/Import/Import.h"

namespace tcc::importer {

/// Joins the arguments of `body` that are one tensor, by the file or by the options, and their
/// ports with them. The first name stays, and the others become its aliases.
void joinTies(mlir::Block &body, llvm::SmallVectorImpl<prim::Port> &ports,
              const Pt2Archive &archive, const ImportOptions &options);

/// Whether parameters may be tied although the file does not show it.
bool hidesTies(mlir::Block &body, llvm::ArrayRef<prim::Port> ports, Pt2Archive &archive);

/// For each port, the name of another whose memory overlaps its own, or "". `known` are those that
/// the file's storages may not show.
std::vector<std::string> findOverlaps(llvm::ArrayRef<prim::Port> ports, const Pt2Archive &archive,
                                      llvm::ArrayRef<NamePair> known);

} // namespace tcc::importer
