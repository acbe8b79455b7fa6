// RUN: tcc-opt %s --split-input-file --verify-diagnostics

// expected-error @+1 {{a backward entry, and no other, names its forward with backward_of}}
func.func @f() attributes {prim.entry = #prim.entry<backward>} { return }

// -----

// expected-error @+1 {{prim.entry cannot be "step"}}
func.func @f() attributes {prim.entry = "step"} { return }

// -----

// expected-error @+1 {{only a public function of the module can be an entry}}
func.func private @f() attributes {prim.entry = #prim.entry<forward>} { return }

// -----

// expected-error @+1 {{backward_of names @f, which is not a forward entry}}
func.func @f() attributes {prim.entry = #prim.entry<backward, backward_of = @f>} { return }

// -----

func.func @f() { return }
func.func @g() attributes {prim.entry = #prim.entry<backward, backward_of = @f>} { return }
// expected-error @+1 {{@f has a backward already}}
func.func @h() attributes {prim.entry = #prim.entry<backward, backward_of = @f>} { return }

// -----

func.func @f() { return }
// expected-error @+1 {{a program with a training step cannot have a backward entry}}
func.func @g() attributes {prim.entry = #prim.entry<backward, backward_of = @f>} { return }
func.func @h() attributes {prim.entry = #prim.entry<step>} { return }

// -----

// expected-error @+1 {{an accumulate entry needs a step entry}}
func.func @f() attributes {prim.entry = #prim.entry<accumulate>} { return }

// -----

func.func @f() attributes {prim.entry = #prim.entry<step>} { return }
// expected-error @+1 {{a program has one optimizer, and so only one step entry}}
func.func @g() attributes {prim.entry = #prim.entry<step>} { return }
