class Prim_Enum<string name, list<I32EnumAttrCase> cases> : I32EnumAttr<name, name, cases> {
  let cppNamespace = "::tcc::prim";
}

// `typeRule` gives the result's type or throws; it serves both the builder and the verifier.
// Where the result's type is a parameter of the op, the rule checks it and returns it.
class Prim_Op<string mnemonic, list<Trait> traits = []>
    : Op<Prim_Dialect, mnemonic, !listconcat([Pure], traits)> {
  let results = (outs Prim_Tensor:$result);
  let assemblyFormat = "operands attr-dict `:` functional-type(operands, results)";
  let hasVerifier = 1;
  let extraClassDeclaration = "TensorType typeRule();";
  string typeRuleDefinition = "";
  let extraClassDefinition = typeRuleDefinition # [{
    ::llvm::LogicalResult $cppClass::verify() {
      return verifyTypeRule(*this, [this] { return typeRule(); });
    }
  }];
}

// Operands and result have one type, whose elements are of the kind `elements`.
class Prim_UniformOp<string mnemonic, string elements, list<Trait> traits>
    : Prim_Op<mnemonic, !listconcat([SameOperandsAndResultType], traits)> {
  let assemblyFormat = "operands attr-dict `:` qualified(type($result))";
  let typeRuleDefinition =
      "TensorType $cppClass::typeRule() { return uniformType(*this, Elements::" # elements # "); }";
}

class Prim_UnaryOp<string mnemonic, string elements, string text, list<Trait> traits = [Differentiable]>
    : Prim_UniformOp<mnemonic, elements, !listconcat([IsElementwise], traits)> {
  let summary = text;
  let arguments = (ins Prim_Tensor:$input);
}

class Prim_BinaryOp<string mnemonic, string elements, string text, list<Trait> traits = [Differentiable]>
    : Prim_UniformOp<mnemonic, elements, !listconcat([IsElementwise], traits)> {
  let summary = text;
  let arguments = (ins Prim_Tensor:$lhs, Prim_Tensor:$rhs);
}

class Prim_SourceOp<string mnemonic> : Prim_Op<mnemonic> {
  let assemblyFormat = "attr-dict `:` qualified(type($result))";
}
