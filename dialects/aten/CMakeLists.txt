tcc_add_dialect(Aten aten LINK TccPrim)
