// Decisions about a whole program, which the report passes on to the user.
#pragma once

#include "mlir/IR/BuiltinOps.h"

namespace tcc {

inline constexpr llvm::StringLiteral notesAttribute = "prim.notes";

inline llvm::SmallVector<mlir::Attribute> notesOf(mlir::ModuleOp program) {
  auto notes = program->getAttrOfType<mlir::ArrayAttr>(notesAttribute);
  return notes ? llvm::to_vector(notes) : llvm::SmallVector<mlir::Attribute>();
}

inline void addNote(mlir::ModuleOp program, const llvm::Twine &text) {
  llvm::SmallVector<mlir::Attribute> notes = notesOf(program);
  notes.push_back(mlir::StringAttr::get(program.getContext(), text));
  program->setAttr(notesAttribute, mlir::ArrayAttr::get(program.getContext(), notes));
}

} // namespace tcc
