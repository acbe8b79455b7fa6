tcc_add_unit_test(symbolic ExprTest.cpp PropertyTest.cpp RatioTest.cpp LINK TccSymbolic)
