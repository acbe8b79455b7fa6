// The generated half of the ops. Their rules are in one file per family.
#include "prim/Rules.h"

#include "mlir/IR/DialectImplementation.h"

using namespace mlir;
using tcc::prim::AttentionResult;

static ParseResult parseAttentionResults(OpAsmParser &parser, DenseI32ArrayAttr &attribute) {
  SmallVector<int32_t> results;
  auto parseOne = [&]() -> ParseResult {
    FailureOr<AttentionResult> result = FieldParser<AttentionResult>::parse(parser);
    if (succeeded(result))
      results.push_back(static_cast<int32_t>(*result));
    return success(succeeded(result));
  };
  ParseResult parsed = parser.parseCommaSeparatedList(AsmParser::Delimiter::Square, parseOne);
  attribute = parser.getBuilder().getDenseI32ArrayAttr(results);
  return parsed;
}

static void printAttentionResults(OpAsmPrinter &printer, Operation *, DenseI32ArrayAttr results) {
  printer << '[';
  llvm::interleaveComma(results.asArrayRef(), printer,
                        [&](int32_t result) { printer << static_cast<AttentionResult>(result); });
  printer << ']';
}

#define GET_OP_CLASSES
#include "prim/PrimOps.cpp.inc"
