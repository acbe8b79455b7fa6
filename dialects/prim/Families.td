class Prim_Enum<string name, list<I32EnumAttrCase> cases> : I32EnumAttr<name, name, cases> {
  let cppNamespace = "::tcc::prim";
}

// A primitive with any number of results. `typeRule` gives their types or throws; it serves both the
// builder and the verifier. Where a type is a parameter of the op, the rule checks it and returns it.
class Prim_MultiResultOp<string mnemonic, list<Trait> traits> : Op<Prim_Dialect, mnemonic, traits> {
  let assemblyFormat = "operands attr-dict `:` functional-type(operands, results)";
  let hasVerifier = 1;
  string methods = "";
  let extraClassDeclaration = "TensorTypes typeRule();" # methods;
  string typeRuleDefinition = "";
  let extraClassDefinition = typeRuleDefinition # [{
    ::llvm::LogicalResult $cppClass::verify() {
      return verifyTypeRule(*this, [this] { return TensorTypes{typeRule()}; });
    }
  }];
}

// For an op whose attributes say whether it must run even if nothing uses its result.
defvar MayWrite = DeclareOpInterfaceMethods<MemoryEffectsOpInterface>;

// The usual primitive: pure, and with one result.
class Prim_Op<string mnemonic, list<Trait> traits = [], Trait effects = Pure>
    : Prim_MultiResultOp<mnemonic, !listconcat([effects], traits)> {
  let results = (outs Prim_Tensor:$result);
  let extraClassDeclaration = "TensorType typeRule();" # methods;
}

// Operands and result have one type, whose elements are of the kind `elements`.
class Prim_UniformOp<string mnemonic, string elements, list<Trait> traits, Trait effects = Pure>
    : Prim_Op<mnemonic, !listconcat([SameOperandsAndResultType], traits), effects> {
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
