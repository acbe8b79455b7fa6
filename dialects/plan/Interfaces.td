#ifndef TCC_PLAN_INTERFACES
#define TCC_PLAN_INTERFACES

include "mlir/IR/Interfaces.td"

def Plan_Step : OpInterface<"Step"> {
  let cppNamespace = "::tcc::plan";
  let description = "Work for the device. Its operands are what it reads, then what it writes.";
  let methods = [InterfaceMethod<"", "unsigned", "getNumWrites", (ins), "", "return 1;">];
  let extraClassDeclaration = [{
    ::mlir::OperandRange getReads() { return (*this)->getOperands().drop_back(getNumWrites()); }
    ::mlir::OperandRange getWrites() { return (*this)->getOperands().take_back(getNumWrites()); }
  }];
}

def Plan_LibraryCall : OpInterface<"LibraryCall"> {
  let cppNamespace = "::tcc::plan";
  let description = [{
    What the planner, the report and the object ask about an op of Calls.td. Each routine's file in
    lib/Target/Calls attaches this as an external model.
  }];
  let methods = [
    InterfaceMethod<"The buffers that it writes, once it is planned.",
      "::mlir::MutableOperandRange", "getOutputsMutable">,
    InterfaceMethod<"Checks the operands and attributes, before planning and after.",
      "::llvm::LogicalResult", "verifyCall">,
    InterfaceMethod<"The input that may be the same buffer as this output.",
      "std::optional<unsigned>", "overwrittenInput", (ins "unsigned":$output)>,
    InterfaceMethod<"The library gets scratch space of about the largest of these sizes.",
      "::llvm::SmallVector<::tcc::Expr, 2>", "scratchBytes">,
    InterfaceMethod<"Names the problem, if tuning may choose among the library's offers for it. Else empty.",
                    "std::string", "tuningKey">,
    InterfaceMethod<"Adds its calls, bytes and FLOPs to the report's totals.",
      "void", "count", (ins "::tcc::plan::Totals &":$totals)>,
    InterfaceMethod<"Writes its keys among the report's steps, `kind` and `bytes` first.",
      "void", "describe", (ins "::tcc::plan::ReportStream &":$report)>,
    InterfaceMethod<"Adds its record to one of the object's tables.",
      "::tcc::plan::RecordIndex", "writeRecord", (ins "::tcc::StepWriter &":$writer)>];
}

#endif
