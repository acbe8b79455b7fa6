// The entry points of a program: its public functions. Entry.td describes their kinds.
//
// A forward or a step is *primary*. It has its own inputs, outputs, size symbols, guards and saved
// values, which only its backward or its accumulate shares. All entries share state, by port name.
#pragma once

#include "prim/Attributes.h"

namespace tcc::prim {

/// What the entry of a model is called unless the user names it.
inline constexpr llvm::StringLiteral defaultEntryName = "forward";

using Entries = llvm::SmallVector<mlir::func::FuncOp, 2>;

EntryKind kindOf(mlir::func::FuncOp entry);

/// Each primary entry in the module's order, followed by its backward or its accumulate.
Entries entryPointsOf(mlir::ModuleOp program);
Entries entriesOfKind(mlir::ModuleOp program, EntryKind kind);
Entries primaryEntriesOf(mlir::ModuleOp program);
/// `primary`, and then its backward or its accumulate if it has one.
Entries groupOf(mlir::func::FuncOp primary);
/// A primary entry is its own.
mlir::func::FuncOp primaryOf(mlir::func::FuncOp entry);
/// Null if it has none.
mlir::func::FuncOp backwardOf(mlir::func::FuncOp forward);

/// Names and marks `function` as the entry of this kind that is made from `forward`: the backward
/// of @encode is @encode_backward, and that of @forward is @backward. Throws if the name is taken.
void deriveEntry(mlir::func::FuncOp function, EntryKind kind, mlir::func::FuncOp forward);

/// In a program with several primary entries, an Error from `visit` gains the name of the entry.
void forEachEntry(const Entries &entries, llvm::function_ref<void(mlir::func::FuncOp)> visit);

/// The dialect's check of `prim.entry` on `entry`.
llvm::LogicalResult verifyEntry(mlir::func::FuncOp entry);

} // namespace tcc::prim
