#compdef tcc-tensor
_gnu_generic "$@"
