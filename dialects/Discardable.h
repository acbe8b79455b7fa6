// An attribute that a dialect puts on ops of another, declared once with its name, its type and the
// op that may have it. The dialect lists these in its verifier, which refuses any other.
#pragma once

#include "mlir/IR/Builders.h"
#include "mlir/IR/Operation.h"

namespace tcc {

template <typename Owner, typename Value> struct Discardable {
  llvm::StringLiteral name;

  /// Null if `op` has none.
  Value of(mlir::Operation *op) const {
    return llvm::dyn_cast_or_null<Value>(op->getDiscardableAttr(name));
  }
  bool isOn(mlir::Operation *op) const { return of(op) != nullptr; }
  void set(mlir::Operation *op, Value value) const { op->setDiscardableAttr(name, value); }
  void set(mlir::Operation *op) const
    requires std::is_same_v<Value, mlir::UnitAttr>
  {
    set(op, mlir::UnitAttr::get(op->getContext()));
  }
  /// Returns whether it was there.
  bool remove(mlir::Operation *op) const { return op->removeDiscardableAttr(name) != nullptr; }

  llvm::LogicalResult verify(mlir::Operation *op, mlir::Attribute value) const {
    if (!llvm::isa<Owner>(op))
      return op->emitError() << name << " belongs on " << Owner::getOperationName();
    if (!llvm::isa<Value>(value))
      return op->emitError() << name << " cannot be " << value;
    return llvm::success();
  }
};

/// An array of `Element`. One that is absent is empty.
template <typename Owner, typename Element> struct DiscardableList {
  llvm::StringLiteral name;

  llvm::SmallVector<Element> of(mlir::Operation *op) const {
    mlir::ArrayAttr list = array().of(op);
    return list ? llvm::to_vector(list.getAsRange<Element>()) : llvm::SmallVector<Element>();
  }
  void set(mlir::Operation *op, llvm::ArrayRef<Element> elements) const {
    if (elements.empty())
      array().remove(op);
    else
      array().set(op,
                  mlir::Builder(op).getArrayAttr(llvm::to_vector_of<mlir::Attribute>(elements)));
  }
  void append(mlir::Operation *op, Element element) const {
    llvm::SmallVector<Element> elements = of(op);
    elements.push_back(element);
    set(op, elements);
  }

  llvm::LogicalResult verify(mlir::Operation *op, mlir::Attribute value) const {
    if (failed(array().verify(op, value)))
      return llvm::failure();
    for (mlir::Attribute element : llvm::cast<mlir::ArrayAttr>(value))
      if (!llvm::isa<Element>(element))
        return op->emitError() << name << " cannot hold " << element;
    return llvm::success();
  }

private:
  Discardable<Owner, mlir::ArrayAttr> array() const { return {name}; }
};

template <typename First, typename... Rest>
llvm::LogicalResult verifyAmong(mlir::Operation *op, mlir::NamedAttribute attribute,
                                const First &first, const Rest &...rest) {
  if (attribute.getName() == first.name)
    return first.verify(op, attribute.getValue());
  if constexpr (sizeof...(Rest) > 0)
    return verifyAmong(op, attribute, rest...);
  else
    return op->emitError() << "unknown attribute " << attribute.getName();
}

} // namespace tcc
