tcc_add_compiler_library(TccSymbolic Division.cpp Expr.cpp Order.cpp Ratio.cpp Relations.cpp
                         Shape.cpp Text.cpp LINK TccSupport)
