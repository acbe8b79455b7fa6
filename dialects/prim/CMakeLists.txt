tcc_add_dialect(Prim prim LINK TccSymbolic)
