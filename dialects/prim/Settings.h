// The flags that shape a program's updates. A checkpoint records them, and resumes with no others.
#pragma once

#include "mlir/IR/BuiltinOps.h"

namespace tcc {

inline constexpr llvm::StringLiteral settingsAttribute = "prim.settings";

inline llvm::ArrayRef<mlir::NamedAttribute> settingsOf(mlir::ModuleOp program) {
  auto settings = program->getAttrOfType<mlir::DictionaryAttr>(settingsAttribute);
  return settings ? settings.getValue() : llvm::ArrayRef<mlir::NamedAttribute>();
}

/// Adds a word to the value of `flag`. A flag that is not given has none.
inline void addSetting(mlir::ModuleOp program, llvm::StringRef flag, llvm::StringRef word) {
  mlir::NamedAttrList settings(settingsOf(program));
  auto before = llvm::dyn_cast_or_null<mlir::StringAttr>(settings.get(flag));
  settings.set(flag, mlir::StringAttr::get(program.getContext(),
                                           before ? before.str() + " " + word.str() : word.str()));
  program->setAttr(settingsAttribute, settings.getDictionary(program.getContext()));
}

} // namespace tcc
