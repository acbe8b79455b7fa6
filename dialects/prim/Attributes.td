// The values of the attributes that Attributes.h puts on modules and functions.
class Prim_StructAttr<string name, string keyword, string text> : AttrDef<Prim_Dialect, name> {
  let mnemonic = keyword;
  let summary = text;
  let assemblyFormat = "`<` struct(params) `>`";
}
class Prim_Flag<string summary> : DefaultValuedParameter<"bool", "false", summary>;
class Prim_Text<string summary> : AttrOrTypeParameter<"::mlir::StringAttr", summary>;

def Prim_Stage : I32Enum<"Stage", "how far a program has come", [
    I32EnumCase<"Functional", 0, "functional">, I32EnumCase<"Decomposed", 1, "decomposed">,
    I32EnumCase<"MatmulsChosen", 2, "matmuls_chosen">]> {
  let cppNamespace = "::tcc::prim";
}

def Prim_StageAttr : EnumAttr<Prim_Dialect, Prim_Stage, "stage"> {
  let summary = "the last step that a program of primitives has taken and cannot take again";
  let description = [{
    The module's `prim.stage`. It records only what the ops do not show.

    | stage            | Means                                                                        |
    |------------------|------------------------------------------------------------------------------|
    | `functional`     | The default. Every pass applies.                                             |
    | `decomposed`     | Composites and `detach` are gone, so nothing can be raised or differentiated. |
    | `matmuls_chosen` | Epilogues and padding are chosen. Choosing again could change a result.      |
  }];
  let assemblyFormat = "`<` $value `>`";
}

def Prim_GuardAttr : Prim_StructAttr<"Guard", "guard", "a rule over the sizes that a call must meet"> {
  let description = "An element of an entry's `prim.guards`, which end in the object's table of guards.";
  let parameters = (ins
    AttrOrTypeParameter<"ExprAttr", "a truth; see tcc/Symbolic/Relations.h">:$holds,
    Prim_Text<"in the user's terms, such as `x.size(0) <= y.size(1)`">:$rule);
}

def Prim_ReplicationAttr
    : Prim_StructAttr<"Replication", "replication", "marks a program whose ranks are replicas of one model"> {
  let parameters = (ins
    AttrOrTypeParameter<"int64_t", "memory is planned for at least this many">:$fewest_ranks,
    AttrOrTypeParameter<"int64_t", "the gradients that one group of collectives takes">:$bucket_bytes);
  let genVerifyDecl = 1;
}

def Prim_SettingAttr : Prim_StructAttr<"Setting", "setting", "a flag that shapes a program's updates"> {
  let description = "A checkpoint records these, and resumes with no others.";
  let parameters = (ins Prim_Text<"such as `--optimizer`">:$flag, Prim_Text<"words">:$value);
}

def Prim_SavedAttr
    : Prim_StructAttr<"Saved", "saved", "a value that a step's forward half keeps for its backward half"> {
  let parameters = (ins
    AttrOrTypeParameter<"TensorType", "the value's">:$tensor,
    Prim_Text<"why it is not recomputed">:$reason,
    AttrOrTypeParameter<"::mlir::LocationAttr", "where the model computes it">:$location);
}

def Prim_RecomputedAttr
    : Prim_StructAttr<"Recomputed", "recomputed", "a source line that backward computes again"> {
  let parameters = (ins
    Prim_Text<"`file:line`, or empty">:$source,
    Prim_Text<"the names of its primitives">:$ops,
    AttrOrTypeParameter<"int64_t", "of those of their results that backward uses">:$bytes,
    Prim_Flag<"a matmul or a reduction is among them, which takes a memory budget">:$costly);
}

def Prim_Float8LayerAttr
    : Prim_StructAttr<"Float8Layer", "float8_layer", "what `--fp8` decided for one linear layer"> {
  let parameters = (ins Prim_Text<"the layer's name">:$layer, Prim_Flag<"it runs in float8">:$converted,
                        Prim_Text<"why, or why not">:$reason);
}

def Prim_TuningAttr : Prim_StructAttr<"Tuning", "tuning", "what `tcc tune` found to be fastest"> {
  let parameters = (ins
    Prim_Text<"the device that it timed">:$device,
    Prim_Text<"the libraries there, such as `cuBLASLt 130100, cuDNN 92400`">:$libraries,
    AttrOrTypeParameter<"::mlir::DictionaryAttr", "from the key of a tunable to one of its candidates">:$choices,
    Prim_Flag<"candidates whose bits vary between runs are allowed">:$allows_atomics);
}

def Prim_TunableAttr : Prim_StructAttr<"Tunable", "tunable", "a choice that timings may decide"> {
  let description = "The passes list these in `prim.tunables`, if the module has a `prim.tuning`.";
  let parameters = (ins
    Prim_Text<"what is chosen, such as a matmul with its sizes">:$key,
    AttrOrTypeParameter<"::mlir::ArrayAttr", "their names, the default first">:$candidates,
    AttrOrTypeParameter<"int64_t", "the number of the one in use">:$chosen,
    AttrOrTypeParameter<"::mlir::DenseI64ArrayAttr",
                        "the only steps that it affects, counted through all entries; none if it may affect any">:$steps);
}
